#!lua flags=allow-oom
-- Answer the roll call. Returns Redis's time in milliseconds, and the workers present.
-- KEYS: the roster. ARGV: the worker; milliseconds to stay on it, or 0 to leave.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
if ARGV[2] ~= '0' then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return {now, redis.call('ZRANGE', KEYS[1], 0, -1)}
