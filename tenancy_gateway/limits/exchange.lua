-- One round trip for all that a replica has to ask or report. ARGV[1] is the JSON built by limiter.py.
--
-- A subject is a tenant or a key. Its minute is a hash of one count for each second, with running totals,
-- so the window slides. Its open requests are one count for each replica, which lapses if that replica dies.

local batch = cjson.decode(ARGV[1])
local now = tonumber(redis.call('TIME')[1])
local WINDOW, OPEN_SECONDS = 60, 10

local function load_minute(subject)
  local key = 'tenancy:minute:' .. subject.name
  local stored = redis.call('HMGET', key, 'requests', 'tokens', 'oldest')
  subject.key = key
  subject.requests, subject.tokens = tonumber(stored[1]) or 0, tonumber(stored[2]) or 0
  subject.oldest = tonumber(stored[3]) or now
  while subject.oldest <= now - WINDOW do
    local requests, tokens = 'requests:' .. subject.oldest, 'tokens:' .. subject.oldest
    local past = redis.call('HMGET', key, requests, tokens)
    redis.call('HDEL', key, requests, tokens)
    subject.requests = subject.requests - (tonumber(past[1]) or 0)
    subject.tokens = subject.tokens - (tonumber(past[2]) or 0)
    subject.oldest = subject.oldest + 1
  end
  -- An ended request gives back its estimate, unless that has already left the window.
  for second, tokens in pairs(subject.refunds) do
    local field = 'tokens:' .. second
    local held = tonumber(redis.call('HGET', key, field)) or 0
    local refund = math.min(held, tokens)
    if refund > 0 then
      redis.call('HSET', key, field, held - refund)
      subject.tokens = subject.tokens - refund
    end
  end
  subject.new_requests, subject.new_tokens = 0, subject.used_tokens
  subject.tokens = subject.tokens + subject.used_tokens
end

local function save_minute(subject)
  local key = subject.key
  if subject.new_requests > 0 then redis.call('HINCRBY', key, 'requests:' .. now, subject.new_requests) end
  if subject.new_tokens > 0 then redis.call('HINCRBY', key, 'tokens:' .. now, subject.new_tokens) end
  redis.call('HSET', key, 'requests', subject.requests, 'tokens', subject.tokens, 'oldest', subject.oldest)
  redis.call('EXPIRE', key, WINDOW + 1)
end

local function load_open(subject)
  local key = 'tenancy:open:' .. subject.name
  local stored = redis.call('HGETALL', key)
  subject.open_elsewhere = 0
  for i = 1, #stored, 2 do
    local count, lapses = string.match(stored[i + 1], '(%d+) (%d+)')
    if tonumber(lapses) <= now then
      redis.call('HDEL', key, stored[i])
    elseif stored[i] ~= batch.replica then
      subject.open_elsewhere = subject.open_elsewhere + tonumber(count)
    end
  end
end

local function save_open(subject)
  local key = 'tenancy:open:' .. subject.name
  redis.call('HSET', key, batch.replica, subject.open .. ' ' .. (now + OPEN_SECONDS))
  redis.call('EXPIRE', key, OPEN_SECONDS)
end

local function load_spend(subject)
  local stored = redis.call('GET', subject.counter)
  subject.spent = tonumber(stored) or subject.known_spend
  -- After a wipe, what the replica last saw stands in until the portal has rebuilt the counter.
  if not stored then
    redis.call('SET', subject.counter, string.format('%.0f', subject.spent), 'EX', batch.keep_spend)
  end
end

-- Seconds until the count is below the limit again.
local function wait_for(subject, kind, limit)
  local waits = subject.waits
  if not waits[kind] then
    local left, second = subject[kind], subject.oldest - 1
    while left >= limit and second < now do
      second = second + 1
      left = left - (tonumber(redis.call('HGET', subject.key, kind .. ':' .. second)) or 0)
    end
    waits[kind] = math.max(1, second + WINDOW - now)
  end
  return waits[kind]
end

-- Keep in step with Meter.exceeded, which decides while Redis is away.
local function exceeded(subject)
  local caps = subject.caps
  if caps.budget and caps.budget_stops and subject.spent >= caps.budget then return 'budget', 0 end
  if caps.requests and subject.requests >= caps.requests then
    return 'requests', wait_for(subject, 'requests', caps.requests)
  end
  if caps.tokens and subject.tokens >= caps.tokens then
    return 'tokens', wait_for(subject, 'tokens', caps.tokens)
  end
  if caps.concurrent and subject.open + subject.open_elsewhere >= caps.concurrent then return 'concurrent', 1 end
end

local function decide(ask)
  for _, name in ipairs(ask.subjects) do
    local limit, wait = exceeded(batch.subjects[name])
    if limit then return {subject = name, limit = limit, wait = wait} end
  end
  for _, name in ipairs(ask.subjects) do
    local subject = batch.subjects[name]
    subject.requests, subject.new_requests = subject.requests + 1, subject.new_requests + 1
    subject.tokens, subject.new_tokens = subject.tokens + ask.tokens, subject.new_tokens + ask.tokens
    subject.open = subject.open + 1
  end
  return cjson.null
end

for name, subject in pairs(batch.subjects) do
  subject.name, subject.waits = name, {}
  load_minute(subject)
  if subject.caps.concurrent then load_open(subject) end
  load_spend(subject)
end

for counter, cost in pairs(batch.costs) do
  local total = redis.call('INCRBY', counter, string.format('%.0f', cost.units))
  if total == cost.units then redis.call('EXPIRE', counter, batch.keep_spend) end
  local subject = batch.subjects[cost.subject]
  if subject and subject.counter == counter then subject.spent = total end
end

local reply = {second = now, verdicts = {}, counts = {}}
for position, ask in ipairs(batch.asks) do
  reply.verdicts[position] = decide(ask)
end
for name, subject in pairs(batch.subjects) do
  save_minute(subject)
  if subject.caps.concurrent then save_open(subject) end
  reply.counts[name] = {subject.requests, subject.tokens, subject.spent}
end
-- cjson would write an empty list as an object.
if #batch.asks == 0 then reply.verdicts = nil end
return cjson.encode(reply)
