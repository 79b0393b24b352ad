import { Stack, Table } from "@mantine/core";
import type { Api } from "../api/client";
import { getEngineLabel } from "../api/system";
import { LayerChart, type LayerSeries } from "../layers/LayerChart";
import { useProject } from "../project/context";
import { Columns } from "../ui/Columns";
import {
  formatCount,
  formatInteger,
  formatMilliseconds,
  formatNumber,
  formatPercent,
  formatShape,
} from "../ui/format";
import { Panel } from "../ui/Panel";
import { type Curves, getLoss, getTime, indexById, type LayerSetting, useCurves } from "./curves";
import { PATTERN_LABELS } from "./useProfiles";

type Profile = Api["ProfileDetail"];

const SETTING_ROWS: Record<string, (profile: Profile) => string | undefined> = {
  Pattern: ({ pattern, int8 }) => PATTERN_LABELS[pattern] + (int8 ? ", int8" : ""),
  "Timed on": ({ speed }) =>
    speed
      ? `${getEngineLabel(speed.runtime)}, ${formatCount(speed.cores, "core")}. CPU: ${speed.cpu}`
      : "–",
  Shapes: ({ speed }) =>
    Object.values(speed?.shapes ?? {})
      .map(formatShape)
      .join(", "),
  "Original in ONNX Runtime": ({ speed }) => formatMilliseconds(speed?.baseline_ms),
  Dense: ({ speed }) => formatMilliseconds(speed?.dense_ms),
  Samples: ({ loss }) => formatInteger(loss?.samples),
};

export function ProfileComparison({
  first,
  second,
  setting,
}: {
  first: Profile;
  second: Profile;
  setting: LayerSetting;
}) {
  const ids = useProject().summary.layers.map(({ id }) => id);

  const [firstCurves, secondCurves] = [useCurves(first.id).data, useCurves(second.id).data];

  function createSeries(color: "time" | "loss", getValue: typeof getTime): LayerSeries[] {
    function getValues(curves: Curves | undefined, int8: boolean | undefined) {
      const layers = indexById(curves?.layers);
      return ids
        .map((id) => layers.get(id))
        .map((layer) => layer && getValue(layer, { ...setting, int8 }));
    }
    return [
      { name: "The other", color: "original", values: getValues(secondCurves, second.int8) },
      { name: "This profile", color, values: getValues(firstCurves, setting.int8) },
    ];
  }

  const body = Object.entries(SETTING_ROWS).map(([label, getValue]) => [
    label,
    getValue(first),
    getValue(second),
  ]);
  return (
    <Panel
      title="Two profiles compared"
      hint={`Each layer at ${formatPercent(firstCurves?.sparsities[setting.index])} sparsity.`}
    >
      <Stack>
        <Table
          data={{
            head: ["Setting", `This profile: ${first.name}`, `The other: ${second.name}`],
            body,
          }}
        />
        <Columns minWidth={440}>
          <LayerChart
            label="Time in both profiles"
            axisName="Time"
            formatValue={formatMilliseconds}
            ids={ids}
            sideBySide
            series={createSeries("time", getTime)}
          />
          <LayerChart
            label="Loss in both profiles"
            axisName="Loss"
            formatValue={formatNumber}
            ids={ids}
            sideBySide
            series={createSeries("loss", getLoss)}
          />
        </Columns>
      </Stack>
    </Panel>
  );
}
