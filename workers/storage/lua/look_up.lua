#!lua flags=no-writes
-- One entity's state, and the time by the clock that stamps its reports' arrival.
--
-- KEYS: the frame's states
-- ARGV: the entity

local time = redis.call('TIME')
return {time[1], time[2], redis.call('HGET', KEYS[1], ARGV[1])}
