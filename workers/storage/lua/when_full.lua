#!lua flags=allow-oom
-- One small write that works when Redis is full, as a commit does. It leaves the commit id alone.
--
-- KEYS: the key
-- ARGV: the command's name, then its arguments after the key

return redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))
