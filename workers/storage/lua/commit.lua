#!lua flags=allow-oom
-- Write one batch whole, or not at all. It may run when Redis is full, because a backlog must
-- then be processed to free memory; every stream that it adds to is capped.
--
-- KEYS: meta, results, changes, undo, then the keys that the commands name
-- ARGV: the commit id that the batch was computed from, or "any"
--       a byte for each result: 1 sends it to results, 2 to changes, 3 to both
--       those results
--       commands, each as its name, its key's index, its count of arguments, and the arguments;
--       ENTRIES is XADD for many: a count of fields, their names, then each entry's values
--
-- Some servers limit a command's arguments. If the results and the commands are too many, they
-- come as one argument, which holds them in Redis's protocol (RESP).

local TYPES = {HSET = 'hash', HDEL = 'hash', ZADD = 'zset', ZREM = 'zset', XADD = 'stream', XTRIM = 'stream'}
local call, byte, ARGV = redis.call, string.byte, ARGV
local results, changes, undo, routes = KEYS[2], KEYS[3], KEYS[4], ARGV[2]

if #ARGV == 3 then
  local packed, at, count = ARGV[3], 1, 2
  ARGV = {ARGV[1], routes}
  while at <= #packed do
    local size, start = packed:match('^%$(%d+)\r\n()', at)
    count, at = count + 1, start + size + 2
    ARGV[count] = packed:sub(start, at - 3)
  end
end

-- 1. Check that nobody else has committed since the worker's last commit.
if ARGV[1] ~= 'any' and (call('HGET', KEYS[1], 'commit') or '') ~= ARGV[1] then
  return redis.error_reply('OVERTAKEN the shard has another commit id')
end

-- 2. A script is not rolled back, so find what would fail before the first write.
local checked, fault = {}, nil
local function check(name, key)
  if checked[name .. key] then return end
  checked[name .. key] = true
  local kind = call('TYPE', key).ok
  if kind ~= 'none' and kind ~= TYPES[name] then
    fault = 'WRONGTYPE ' .. key .. ' holds a ' .. kind .. ', not a ' .. TYPES[name]
  elseif not redis.acl_check_cmd(name, key, '*', '*', '*') then
    fault = 'NOPERM this user may not run ' .. name .. ' on ' .. key
  end
end

if routes:find('[\1\3]') then check('XADD', results) end
if routes:find('[\2\3]') then check('XADD', changes) end
local at = 3 + #routes
while ARGV[at] do
  check(ARGV[at] == 'ENTRIES' and 'XADD' or ARGV[at], KEYS[tonumber(ARGV[at + 1])])
  at = at + 3 + ARGV[at + 2]
end
if fault then return redis.error_reply(fault) end

-- 3. While a backup reads the shard, save what is about to be lost: see `backup/shard.py`.
local function save_fields(key, first, last, stride)
  local fields, labels, saving = {}, {}, {}
  for index = first, last, stride do
    fields[#fields + 1] = ARGV[index]
    labels[#fields] = 'hash\0' .. key .. '\0' .. ARGV[index]
  end
  for index, saved in ipairs(call('HMGET', undo, unpack(labels))) do
    if not saved then
      local old = call('HGET', key, fields[index])
      saving[#saving + 1] = labels[index]
      saving[#saving + 1] = old and '+' .. old or ''
    end
  end
  if saving[1] then call('HSET', undo, unpack(saving)) end
end

local function save_entries(key, first_kept)
  local last = call('HGET', undo, 'last\0' .. key)
  if not (last and call('XRANGE', key, '-', last, 'COUNT', 1)[1]) then return end
  if call('XRANGE', key, first_kept, last, 'COUNT', 1)[1] then last = '(' .. first_kept end
  local entries = call('XRANGE', key, '-', last)
  local parts = {'*' .. #entries}
  for _, entry in ipairs(entries) do
    parts[#parts + 1] = '*' .. #entry[2] + 1 .. '\r\n+' .. entry[1]
    for _, text in ipairs(entry[2]) do parts[#parts + 1] = '$' .. #text .. '\r\n' .. text end
  end
  local number = call('HINCRBY', undo, 'pages\0' .. key, 1)
  call('HSET', undo, 'page\0' .. key .. '\0' .. number, table.concat(parts, '\r\n') .. '\r\n')
end

if call('HGET', undo, 'cut') then
  at = 3 + #routes
  while ARGV[at] do
    local name, key, last = ARGV[at], KEYS[tonumber(ARGV[at + 1])], at + 2 + ARGV[at + 2]
    if TYPES[name] == 'hash' and key ~= KEYS[1] then
      save_fields(key, at + 3, last, name == 'HSET' and 2 or 1)
    elseif name == 'ZREM' then
      for index = at + 3, last do call('HSET', undo, 'timer\0' .. key .. '\0' .. ARGV[index], '') end
    elseif name == 'XTRIM' and ARGV[at + 3] == 'MINID' then
      save_entries(key, ARGV[at + 4])
    end
    at = last + 1
  end
end

-- 4. Publish the results.
for index = 1, #routes do
  local route, result = byte(routes, index), ARGV[2 + index]
  if route ~= 2 then call('XADD', results, '*', 'data', result) end
  if route ~= 1 then call('XADD', changes, '*', 'data', result) end
end

-- 5. Write the rest: states, timers, rejects, the trims, the cursor and the commit id.
local function append(key, first, last)
  local fields, entry = tonumber(ARGV[first]), {}
  for field = 1, fields do entry[2 * field - 1] = ARGV[first + field] end
  for start = first + fields, last - fields, fields do
    for field = 1, fields do entry[2 * field] = ARGV[start + field] end
    call('XADD', key, '*', unpack(entry))
  end
end

at = 3 + #routes
while ARGV[at] do
  local name, key, last = ARGV[at], KEYS[tonumber(ARGV[at + 1])], at + 2 + ARGV[at + 2]
  if name == 'ENTRIES' then
    append(key, at + 3, last)
  else
    call(name, key, unpack(ARGV, at + 3, last))
  end
  at = last + 1
end
return 1
