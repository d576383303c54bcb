-- Has wrk send the requests of a file in turn. Each is a line with its length, then its bytes.
-- The clock stops at the last reply, so that a slow server is not charged for work cut off at the end.
local ffi = require("ffi")
ffi.cdef("int clock_gettime(int clock, long *time);")
local MONOTONIC, time = 1, ffi.new("long[2]")

local thread, requests, sent = nil, {}, 0
failed, started, ended = 0, 0, 0

local function now()
  ffi.C.clock_gettime(MONOTONIC, time)
  return tonumber(time[0]) + tonumber(time[1]) / 1e9
end

function setup(only_thread)
  thread = only_thread
end

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for length in file:lines() do
    table.insert(requests, file:read(tonumber(length)))
  end
  started = now()
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function response(status)
  if status ~= 200 then failed = failed + 1 end
  ended = now()
end

function done(summary, latency)
  local errors = summary.errors
  local failures = errors.connect + errors.read + errors.write + errors.timeout + thread:get("failed")
  local seconds = thread:get("ended") - thread:get("started")
  print(summary.requests, failures, seconds, latency:percentile(50), latency:percentile(99))
end
