#!lua flags=allow-oom
-- XADD of one entry that works when Redis is full, as a commit does.
--
-- KEYS: the stream
-- ARGV: the entry's `data`

return redis.call('XADD', KEYS[1], '*', 'data', ARGV[1])
