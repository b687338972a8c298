-- Has Orthanc send each whole-slide image that it stores to a Fimbria node. In orthanc.json:
--
--   "DicomModalities": { "fimbria": ["FIMBRIA", "127.0.0.1", 11112] },
--   "LuaScripts": ["/usr/share/fimbria/orthanc/route-to-fimbria.lua"]
--
-- For several nodes, or only some slides, define ChooseFimbriaNode(tags) in a script of your own.
-- It returns the name of a modality, or nil for none.
--
-- What a node did not take is sent again when another send to it succeeds or a series becomes
-- stable, and from Orthanc 1.11.1 on at each "LuaHeartBeatPeriod". If Orthanc restarts before that,
-- it forgets them: use `ask-orthanc send-again`.

local WHOLE_SLIDE_IMAGE = '1.2.840.10008.5.1.4.1.1.77.1.6'
-- The metadata that keeps each instance's node. ask-orthanc goes by it.
local NODE_METADATA = '41112'
local NO_NODE = '-'
local MAX_REFUSALS = 3

local underWay = {} -- The parcel of each job: an instance on its way to a node.
local owed = {}

-- SendToModality would not tell of a failure.
local function send(parcel)
  local request = DumpJson({ Resources = { parcel.instance }, Synchronous = false }, true)
  local answer = RestApiPost('/modalities/' .. parcel.node .. '/store', request)
  if answer then
    underWay[ParseJson(answer)['ID']] = parcel
  end
end

-- With a node that has just taken an instance, only what it is owed.
local function sendOwed(workingNode)
  local parcels = owed
  owed = {}
  for _, parcel in ipairs(parcels) do
    if workingNode == nil or parcel.node == workingNode then
      parcel.followsSuccess = workingNode ~= nil
      send(parcel)
    else
      table.insert(owed, parcel)
    end
  end
end

-- Its cause, if the fault is the instance's. A node may take one instance and then go down, or take
-- a label while its disk is too full (A7xx) for a level.
local function refusal(jobId)
  local job = RestApiGet('/jobs/' .. jobId)
  local cause = job and ParseJson(job)['ErrorDetails'] or ''
  local status = cause:match('DIMSE status 0x(%x+)')
  if (status and not status:upper():find('^A7')) or cause:find('^Cannot transcode') then
    return cause
  end
end

function OnStoredInstance(instanceId, tags)
  if tags['SOPClassUID'] == WHOLE_SLIDE_IMAGE then
    local node = 'fimbria'
    if ChooseFimbriaNode then
      node = ChooseFimbriaNode(tags)
    end
    RestApiPut('/instances/' .. instanceId .. '/metadata/' .. NODE_METADATA, node or NO_NODE)
    if node then
      send({ instance = instanceId, node = node, refusals = 0 })
    end
  end
end

function OnJobFailure(jobId)
  local parcel = underWay[jobId]
  if parcel then
    underWay[jobId] = nil
    local cause = parcel.followsSuccess and refusal(jobId)
    if cause then
      parcel.refusals = parcel.refusals + 1
    end
    if parcel.refusals < MAX_REFUSALS then
      table.insert(owed, parcel)
    else
      print('Gave up sending instance ' .. parcel.instance .. ' to ' .. parcel.node .. ': ' .. cause)
    end
  end
end

function OnJobSuccess(jobId)
  local parcel = underWay[jobId]
  if parcel then
    underWay[jobId] = nil
    sendOwed(parcel.node)
  end
end

function OnHeartBeat()
  sendOwed()
end

OnStableSeries = OnHeartBeat
