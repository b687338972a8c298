-- Has Orthanc send each whole-slide image that it stores to a Fimbria node. In orthanc.json:
--
--   "DicomModalities": { "fimbria": ["FIMBRIA", "127.0.0.1", 11112] },
--   "LuaScripts": ["/usr/share/fimbria/orthanc/route-to-fimbria.lua"]
--
-- What the node did not take is sent again when another send succeeds or a series becomes stable,
-- and from Orthanc 1.11.1 on at each "LuaHeartBeatPeriod". If Orthanc restarts before that, it
-- forgets them: use `ask-orthanc send-again`.

local WHOLE_SLIDE_IMAGE = '1.2.840.10008.5.1.4.1.1.77.1.6'
local underWay = {} -- The instance of each job.
local owed = {}

-- SendToModality would not tell of a failure.
local function send(instanceId)
  local request = DumpJson({ Resources = { instanceId }, Synchronous = false }, true)
  local answer = RestApiPost('/modalities/fimbria/store', request)
  if answer then
    underWay[ParseJson(answer)['ID']] = instanceId
  end
end

local function sendOwed()
  local instances = owed
  owed = {}
  for _, instanceId in ipairs(instances) do
    send(instanceId)
  end
end

function OnStoredInstance(instanceId, tags)
  if tags['SOPClassUID'] == WHOLE_SLIDE_IMAGE then
    send(instanceId)
  end
end

function OnJobFailure(jobId)
  if underWay[jobId] then
    table.insert(owed, underWay[jobId])
    underWay[jobId] = nil
  end
end

function OnJobSuccess(jobId)
  if underWay[jobId] then
    underWay[jobId] = nil
    sendOwed()
  end
end

OnStableSeries = sendOwed
OnHeartBeat = sendOwed
