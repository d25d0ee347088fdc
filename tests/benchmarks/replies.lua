-- For wrk, with one thread: POSTs the body in the first argument, and counts a reply as right
-- only if it is a result that holds the text in the second.

local worker

function setup(thread)
  worker = thread
end

function init(arguments)
  wrk.method, wrk.body, expected = "POST", arguments[1], arguments[2]
  right, wrong = 0, 0
end

function response(status, _, body)
  local failed = status ~= 200 or body:find('"isError":true', 1, true)
  if failed or not body:find(expected, 1, true) then
    wrong = wrong + 1
  else
    right = right + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local lost = errors.connect + errors.read + errors.write + errors.timeout
  print(worker:get("right"), worker:get("wrong") + lost, latency:percentile(99))
end
