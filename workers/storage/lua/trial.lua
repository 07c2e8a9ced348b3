#!lua flags=allow-oom
-- Note that a process is trying the next entry, and count a strike if another one died doing so.
--
-- KEYS: meta
-- ARGV: the process's name

local before = redis.call('HGET', KEYS[1], 'trying') or ''
redis.call('HSET', KEYS[1], 'trying', ARGV[1])
return redis.call('HINCRBY', KEYS[1], 'strikes', (before ~= '' and before ~= ARGV[1]) and 1 or 0)
