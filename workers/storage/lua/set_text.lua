#!lua flags=allow-oom
-- SET that works when Redis is full, as a commit does.
--
-- KEYS: the string
-- ARGV: its value

return redis.call('SET', KEYS[1], ARGV[1])
