// What window.py asks of the viewer.

const { metadata: models, roi, scoord3d, viewer: viewers } = dicomMicroscopyViewer;
const client = new DICOMwebClient.api.DICOMwebClient({ url: `${location.origin}/dicom-web` });
// No drawn tissue is green.
const LINE = [0, 255, 0];
let viewer;

function instancesOf(studyInstanceUID, seriesInstanceUID) {
  return client.retrieveSeriesMetadata({ studyInstanceUID, seriesInstanceUID });
}

async function openSlide({ study, series, middle: [column, row], shrinking }) {
  const instances = await instancesOf(study, series);
  const metadata = instances.map((it) => new models.VLWholeSlideMicroscopyImage({ metadata: it }));
  viewer = new viewers.VolumeImageViewer({ client, metadata, controls: [] });
  const isAttached = new Promise((resolve) => viewer.getMap().once("change:target", resolve));
  viewer.render({ container: document.getElementById("slide") });
  // The viewer now fits the whole slide in, but has not drawn it yet.
  await isAttached;
  viewer.getMap().getView().setResolution(shrinking);
  viewer.getMap().getView().setCenter([column, -row]);
}

// The viewer reads no report, so this finds the regions, and the viewer places them.
function* polygonsIn(item) {
  if (item.GraphicType === "POLYGON") yield item;
  for (const child of item.ContentSequence ?? []) yield* polygonsIn(child);
}

const overlays = {
  SEG(instances) {
    viewer.addSegments(instances.map((metadata) => new models.Segmentation({ metadata })));
    viewer.getAllSegments().forEach(({ uid }) => viewer.showSegment(uid));
  },
  ANN([metadata]) {
    viewer.addAnnotationGroups(new models.MicroscopyBulkSimpleAnnotations({ metadata }));
    viewer.getAllAnnotationGroups().forEach(({ uid }) => viewer.showAnnotationGroup(uid, { color: LINE }));
  },
  SR([metadata]) {
    for (const region of polygonsIn(models.formatMetadata(metadata).dataset)) {
      const values = Array.from(region.GraphicData);
      const coordinates = Array.from({ length: values.length / 3 }, (_, n) => values.slice(3 * n, 3 * n + 3));
      const shape = new scoord3d.Polygon({ coordinates, frameOfReferenceUID: region.ReferencedFrameOfReferenceUID });
      const style = { stroke: { color: [...LINE, 1], width: 2 }, fill: { color: [0, 0, 0, 0] } };
      viewer.addROI(new roi.ROI({ scoord3d: shape }), style);
    }
  },
};

async function showOnly({ study, series, modality }) {
  viewer.removeAllSegments();
  viewer.getAllAnnotationGroups().forEach(({ uid }) => viewer.removeAnnotationGroup(uid));
  viewer.removeAllROIs();
  overlays[modality](await instancesOf(study, series));
}

// Settles once every tile in view has come and is drawn.
function drawn() {
  return new Promise((resolve) => {
    viewer.getMap().once("rendercomplete", () => resolve());
    viewer.getMap().render();
  });
}
