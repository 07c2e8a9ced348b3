#!lua flags=allow-oom
-- HINCRBY, which a full Redis refuses outside a script.
--
-- KEYS: a hash
-- ARGV: a field, and what to add to it

return redis.call('HINCRBY', KEYS[1], ARGV[1], ARGV[2])
