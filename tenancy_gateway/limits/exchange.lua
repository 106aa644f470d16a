-- One round trip for all that a replica has to ask or report. script.py describes ARGV[1] and the reply.
--
-- A subject is a tenant or a key. Its state is one packed value:
--   seconds, requests, tokens   parallel lists, oldest first, for each second of the last minute that had any
--   open                        by replica, its open requests and when that count lapses, should it die

local batch = cjson.decode(ARGV[1])
local now = tonumber(redis.call('TIME')[1])
local WINDOW, OPEN_SECONDS = 60, 10

local function slide(state)
  local seconds = state.seconds
  while seconds[1] and seconds[1] <= now - WINDOW do
    table.remove(seconds, 1)
    table.remove(state.requests, 1)
    table.remove(state.tokens, 1)
  end
  local last = #seconds
  if last == 0 or seconds[last] < now then
    seconds[last + 1], state.requests[last + 1], state.tokens[last + 1] = now, 0, 0
  end
end

local function count(subject, requests, tokens)
  local state = subject.state
  local last = #state.seconds
  state.requests[last], subject.requests = state.requests[last] + requests, subject.requests + requests
  state.tokens[last], subject.tokens = state.tokens[last] + tokens, subject.tokens + tokens
end

-- An ended request gives back its estimate, unless that has already left the window.
local function refund(state, second, tokens)
  for i = #state.seconds, 1, -1 do
    if state.seconds[i] == second then
      state.tokens[i] = math.max(0, state.tokens[i] - tokens)
      return
    end
  end
end

local function total(counts)
  local sum = 0
  for i = 1, #counts do sum = sum + counts[i] end
  return sum
end

local function load_state(subject, name)
  subject.state_name = 'tenancy:limits:' .. name
  local packed = redis.call('GET', subject.state_name)
  local state = packed and cmsgpack.unpack(packed) or {seconds = {}, requests = {}, tokens = {}, open = {}}
  slide(state)
  for second, tokens in pairs(subject.refunds) do refund(state, tonumber(second), tokens) end
  subject.state, subject.requests, subject.tokens = state, total(state.requests), total(state.tokens)
  count(subject, 0, subject.used_tokens)

  subject.open_elsewhere = 0
  for replica, open in pairs(state.open) do
    if open.lapses <= now then
      state.open[replica] = nil
    elseif replica ~= batch.replica then
      subject.open_elsewhere = subject.open_elsewhere + open.count
    end
  end
end

local function add_spend(counter, units)
  local spent = redis.call('INCRBY', counter, string.format('%.0f', units))
  if spent == units then redis.call('EXPIRE', counter, batch.keep_spend) end
  return spent
end

local function load_spend(subject)
  -- After a wipe, what the replica last saw stands in until the portal has rebuilt the counter.
  local stored = redis.call('GET', subject.counter)
  subject.spent = tonumber(stored) or add_spend(subject.counter, subject.known_spend)
  for counter, units in pairs(subject.costs) do
    local spent = add_spend(counter, units)
    -- A request that began last month is added to last month.
    if counter == subject.counter then subject.spent = spent end
  end
end

local function save_state(subject)
  subject.state.open[batch.replica] = {count = subject.open, lapses = now + OPEN_SECONDS}
  redis.call('SET', subject.state_name, cmsgpack.pack(subject.state), 'EX', WINDOW + 1)
end

-- Seconds until the count is below its limit again.
local function wait_for(subject, kind)
  local left = subject[kind]
  for i, second in ipairs(subject.state.seconds) do
    left = left - subject.state[kind][i]
    if left < subject.caps[kind] then return second + WINDOW - now end
  end
  return WINDOW
end

-- Keep in step with Meter.exceeded, which decides while Redis is away.
local function exceeded(subject)
  local caps = subject.caps
  if caps.budget and caps.budget_stops and subject.spent >= caps.budget then return 'budget', 0 end
  if caps.requests and subject.requests >= caps.requests then
    return 'requests', wait_for(subject, 'requests')
  end
  if caps.tokens and subject.tokens >= caps.tokens then return 'tokens', wait_for(subject, 'tokens') end
  local open = subject.open + subject.open_elsewhere
  if caps.concurrent and open >= caps.concurrent then return 'concurrent', 1 end
end

-- A request counts against all of its subjects or none.
local function decide(ask)
  for _, name in ipairs(ask.subjects) do
    local limit, wait = exceeded(batch.subjects[name])
    if limit then return {subject = name, limit = limit, wait = wait} end
  end
  for _, name in ipairs(ask.subjects) do
    local subject = batch.subjects[name]
    count(subject, 1, ask.tokens)
    subject.open = subject.open + 1
  end
  return cjson.null
end

for name, subject in pairs(batch.subjects) do
  load_state(subject, name)
  load_spend(subject)
end

local reply = {second = now, verdicts = {}, counts = {}}
for position, ask in ipairs(batch.asks) do reply.verdicts[position] = decide(ask) end
for name, subject in pairs(batch.subjects) do
  save_state(subject)
  reply.counts[name] = {subject.requests, subject.tokens, subject.spent}
end
-- cjson would write an empty list as an object.
if #batch.asks == 0 then reply.verdicts = nil end
return cjson.encode(reply)
