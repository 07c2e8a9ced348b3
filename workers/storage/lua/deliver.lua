#!lua flags=allow-oom
-- Add forwarded reports to their own shard's evidence, each only once even if it is sent again.
--
-- KEYS: that shard's meta, evidence and undo
-- ARGV: the meta field that holds how far the sender's outbox has been delivered
--       for each report: its id in the outbox, padded to sort as text; its original id; its data
-- Returns nil, and adds nothing, in the moment in which a backup takes its snapshot of the shards.

if redis.call('HGET', KEYS[3], 'closed') then return nil end
local delivered = redis.call('HGET', KEYS[1], ARGV[1]) or ''
if not redis.acl_check_cmd('HSET', KEYS[1], '*', '*') then
  return redis.error_reply('NOPERM this user may not run HSET on ' .. KEYS[1])
end
for at = 2, #ARGV, 3 do
  if ARGV[at] > delivered then
    redis.call('XADD', KEYS[2], '*', 'data', ARGV[at + 2], 'arrived', ARGV[at + 1])
    delivered = ARGV[at]
  end
end
return redis.call('HSET', KEYS[1], ARGV[1], delivered)
