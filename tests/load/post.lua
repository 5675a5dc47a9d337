-- Posts one body again and again, and ends with a line of JSON. wrk.py sets the environment, which
-- keeps a key out of the process list.

local file = assert(io.open(os.getenv("LOAD_BODY_FILE"), "rb"))
wrk.method = "POST"
wrk.body = file:read("*a")
file:close()
for name, value in os.getenv("LOAD_HEADERS"):gmatch("([^:\n]+): ([^\n]*)") do
  wrk.headers[name] = value
end

-- Looking at each reply slows wrk down, so it is done only on request.
refused = 0
if os.getenv("LOAD_EXPECTS_REFUSALS") == "1" then
  function response(status)
    if status == 429 then
      refused = refused + 1
    end
  end
end

local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function done(summary, latency)
  local errors = summary.errors
  local all_refused = 0
  for _, thread in ipairs(threads) do
    all_refused = all_refused + thread:get("refused")
  end
  print(string.format(
    '{"seconds": %f, "succeeded": %d, "refused": %d, "failed": %d, "p50_us": %d, "p99_us": %d}',
    summary.duration / 1e6,
    summary.requests - errors.status,
    all_refused,
    errors.status - all_refused + errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50),
    latency:percentile(99)))
end
