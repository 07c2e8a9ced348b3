#!lua flags=allow-oom
-- Take, renew or give up a webhook's lease, and save its progress under it. Returns nil, and writes
-- nothing, if the caller may not. Taking it returns the saved progress, or "" if there is none.
--
-- KEYS: the lease, the progress, the stream of events that were set aside
-- ARGV: the caller's name; milliseconds to hold the lease, or 0 to give it up
--       "take", or else the progress to save ("" if it has not changed)
--       how many events the stream keeps, then each new one's stream, shard, entry id and data

local holder, is_taking = redis.call('GET', KEYS[1]), ARGV[3] == 'take'
if holder ~= ARGV[1] and (holder or not is_taking) then return false end
for at = 5, #ARGV, 4 do
  redis.call('XADD', KEYS[3], 'MAXLEN', ARGV[4], '*',
    'stream', ARGV[at], 'shard', ARGV[at + 1], 'id', ARGV[at + 2], 'data', ARGV[at + 3])
end
if not is_taking and ARGV[3] ~= '' then redis.call('SET', KEYS[2], ARGV[3]) end
if ARGV[2] == '0' then
  redis.call('DEL', KEYS[1])
else
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
return is_taking and redis.call('GET', KEYS[2]) or ''
