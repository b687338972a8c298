// A result's findings in the groups that a reader thinks in, each with its figures.
import { h } from "../dom.js";
import * as words from "../words.js";

/** The groups that have a finding. Those that can flag a slide belong to none. */
export function groupsOf({ legend, findings, statistics }) {
  const types = statistics?.tissue_findings ?? [];
  const all = legend
    .filter((it) => it.threshold == null)
    .map((it) => ({ ...it, ...findings[it.name], share: statistics?.shares[it.name] }));
  const groups = [
    { title: "Tissue", kind: "area", members: all.filter((it) => types.includes(it.name)) },
    { title: types.length ? "Other areas" : "Areas", kind: "area", members: all.filter((it) => it.kind === "area" && !types.includes(it.name)) },
    { title: "Structures", kind: "objects", members: all.filter((it) => it.kind === "objects") },
    { title: "Cells", kind: "points", members: all.filter((it) => it.kind === "points") },
  ];
  return groups.filter((group) => group.members.length);
}

export const swatch = ({ kind, color }) => h(`i.swatch.${kind}-key`, { style: { background: color } });

/** The one figure that a legend has room for. */
export const amount = ({ count, share, area_um2 }) =>
  count != null ? words.number(count) : share != null ? words.percent(share) : words.area(area_um2);

/** A slide that was not assessed has figures only where it has layers: of what can't flag, if limits withheld its verdict. */
export const hasFigures = ({ judgement, layers }) => judgement.verdict !== "not_assessed" || layers.length > 0;

/** Whether its figures are what the result is for. A slide that was not assessed has none. */
export const hasMeasurements = (result) =>
  result?.judgement.verdict === "measured" || Object.keys(result?.statistics?.densities ?? {}).length > 0;
