#!lua
-- Move entries from the rejected stream back to the evidence stream, each at most once.
--
-- KEYS: rejected, evidence
-- ARGV: for each entry, its id in the rejected stream, then the data to send
-- Returns how many were moved.
--
-- Scripts do not roll back. An entry is deleted only after it was added, and the right to delete
-- is checked first, so a failure leaves every entry in exactly one of the two streams.

if not redis.acl_check_cmd('XDEL', KEYS[1], '0-1') then
  return redis.error_reply('NOPERM this user may not run XDEL')
end

local moved = 0
for i = 1, #ARGV, 2 do
  if #redis.call('XRANGE', KEYS[1], ARGV[i], ARGV[i]) > 0 then
    redis.call('XADD', KEYS[2], '*', 'data', ARGV[i + 1])
    moved = moved + redis.call('XDEL', KEYS[1], ARGV[i])
  end
end
return moved
