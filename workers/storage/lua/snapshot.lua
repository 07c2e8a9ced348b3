#!lua flags=allow-oom
-- One step of a backup's snapshot of a shard. Returns nil if the snapshot is no longer this one's.
--
-- KEYS: undo, meta, then for the step `cut` the shard's other keys
-- ARGV: the step; the backup's token; milliseconds for which the snapshot lasts if not renewed
--
-- close   start a snapshot, in place of any other, and take no forwarded reports
-- cut     have commits save what they overwrite from now on; returns each key's type, expiry, and
--         its value if that is small by design, or else its size
-- renew   keep the snapshot, and take forwarded reports
-- stop    have commits save no more
-- drop    end the snapshot

local call, undo, step = redis.call, KEYS[1], ARGV[1]

if step == 'close' then
  call('UNLINK', undo)
  call('HSET', undo, 'token', ARGV[2], 'closed', 1)
  return call('PEXPIRE', undo, ARGV[3])
end
if call('HGET', undo, 'token') ~= ARGV[2] then return nil end
if step == 'drop' then return call('UNLINK', undo) end
if step == 'stop' then return call('HDEL', undo, 'cut') end
if step == 'renew' then
  call('HDEL', undo, 'closed')
  return call('PEXPIRE', undo, ARGV[3])
end

local function as_table(flat)
  local fields = {}
  for index = 1, #flat, 2 do fields[flat[index]] = flat[index + 1] end
  return fields
end

-- Each consumer group's name, the last id that it was given, and the first that is unacknowledged.
local function groups(key)
  local all = call('XINFO', 'GROUPS', key)
  for index, flat in ipairs(all) do
    local group = as_table(flat)
    all[index] = {group.name, group['last-delivered-id'], call('XPENDING', key, group.name)[2]}
  end
  return all
end

local found = {}
for at = 2, #KEYS do
  local key, value = KEYS[at], 0
  local kind = call('TYPE', key).ok
  if at == 2 then value = call('HGETALL', key)
  elseif kind == 'hash' then value = call('HLEN', key)
  elseif kind == 'string' then value = {call('GET', key)}
  elseif kind == 'list' then value = call('LRANGE', key, 0, -1)
  elseif kind == 'set' then value = call('SMEMBERS', key)
  elseif kind == 'stream' then
    local facts = as_table(call('XINFO', 'STREAM', key))
    local last = facts['last-generated-id']
    value = {facts['length'], last, facts['entries-added'], facts['max-deleted-entry-id'], groups(key)}
    call('HSET', undo, 'last\0' .. key, last)
  end
  found[at - 1] = {kind, call('PTTL', key), value}
end
call('HSET', undo, 'cut', 1)
return found
