#!lua flags=allow-oom
-- End a restore on one shard: give its staged keys their real names. What producers have added to
-- a stream meanwhile goes after the restored entries. Running it again does nothing.
--
-- KEYS: for each key, its staged name and its real name; meta is last

local call = redis.call

for at = 1, #KEYS, 2 do
  local staged, real = KEYS[at], KEYS[at + 1]
  if call('EXISTS', staged) == 1 then
    while call('TYPE', real).ok == 'stream' do
      local entry = call('XRANGE', real, '-', '+', 'COUNT', 1)[1]
      if not entry then break end
      local count = math.min(#entry[2], 7000)
      if type(redis.pcall('XADD', staged, entry[1], unpack(entry[2], 1, count))) == 'table' then
        call('XADD', staged, '*', unpack(entry[2], 1, count))
      end
      call('XDEL', real, entry[1])
    end
    call('RENAME', staged, real)
  end
end
return 1
