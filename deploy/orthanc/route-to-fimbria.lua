-- Has Orthanc send each whole-slide image that it stores to a Fimbria node. In orthanc.json:
--
--   "DicomModalities": { "fimbria": ["FIMBRIA", "127.0.0.1", 11112] },
--   "LuaScripts": ["/etc/orthanc/route-to-fimbria.lua"]
--
-- Orthanc tries once. What it stores while the node is down stays a failed job, to be resubmitted
-- from its list of jobs.

local WHOLE_SLIDE_IMAGE = '1.2.840.10008.5.1.4.1.1.77.1.6'

function OnStoredInstance(instanceId, tags)
  if tags['SOPClassUID'] == WHOLE_SLIDE_IMAGE then
    SendToModality(instanceId, 'fimbria')
  end
end
