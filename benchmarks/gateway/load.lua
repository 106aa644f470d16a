-- Arguments: a file with the request's body, and a file of keys to take in turn.

local requests, turn = {}, 0

function init(args)
  local body = io.open(args[1]):read('*a')
  for key in io.lines(args[2]) do
    local headers = {['Content-Type'] = 'application/json', Authorization = 'Bearer ' .. key}
    requests[#requests + 1] = wrk.format('POST', nil, headers, body)
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "seconds": %f, "failures": %d, "median_ms": %f, "slowest_ms": %f}',
    summary.requests, summary.duration / 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50) / 1e3, latency.max / 1e3
  ))
end
