import { Group, Paper, SegmentedControl, Slider, Text } from "@mantine/core";
import { type ReactNode, useMemo, useState } from "react";
import type { Api } from "../api/client";
import { getEngineLabel } from "../api/system";
import { Term } from "../glossary/Term";
import { LayerChart } from "../layers/LayerChart";
import { Columns } from "../ui/Columns";
import {
  formatConditions,
  formatMilliseconds,
  formatNumber,
  formatPercent,
  formatSpeedup,
} from "../ui/format";
import { Panel } from "../ui/Panel";
import { Stat } from "../ui/Stat";
import { useSearchParameter } from "../ui/useSearchParameter";
import {
  type Curves,
  findSparsityIndex,
  getLoss,
  getTime,
  type LayerSetting,
  SENSITIVITY_SPARSITY,
} from "./curves";
import { GainLossChart } from "./GainLossChart";
import { LossHeatMap } from "./LossHeatMap";
import { ProfileWarnings } from "./ProfileWarnings";

interface Props {
  profile: Api["ProfileDetail"];
  curves: Curves;
  controls: ReactNode;
  /** Renders further content for the selected sparsity and precision. */
  children: (setting: LayerSetting) => ReactNode;
}

export function ProfileView({ profile, curves, controls, children }: Props) {
  const { speed, loss } = profile;
  const { sparsities, layers } = curves;
  const [storedSparsity, storeSparsity] = useSearchParameter("sparsity");
  const [index, setIndex] = useState(() =>
    findSparsityIndex(sparsities, Number(storedSparsity ?? SENSITIVITY_SPARSITY)),
  );
  const [precision, setPrecision] = useSearchParameter("precision");
  const int8 = profile.int8 && precision !== "float";
  const setting = useMemo(() => ({ index, int8 }), [index, int8]);
  const sparsityLabel = formatPercent(sparsities[index]);
  const settingLabel = `${sparsityLabel}${int8 ? " in int8" : ""}`;
  const ids = useMemo(() => layers.map(({ id }) => id), [layers]);
  return (
    <>
      <ProfileWarnings speed={speed} loss={loss} />
      {speed && <SpeedMetrics {...{ speed, curves, setting, settingLabel }} />}

      <Paper withBorder px="md" py="xs" pos="sticky" top={56} style={{ zIndex: 3 }}>
        <Group>
          <Text size="sm" fw={550} w={190}>
            Each layer at {sparsityLabel} <Term name="Sparsity">sparsity</Term>
          </Text>
          <Slider
            thumbLabel="Sparsity"
            flex="1 1 10rem"
            label={null}
            max={sparsities.length - 1}
            value={index}
            onChange={setIndex}
            onChangeEnd={(index) => storeSparsity(`${sparsities[index]}`)}
          />
          {profile.int8 && (
            <SegmentedControl
              size="xs"
              aria-label="Precision"
              data={["float", "int8"]}
              value={int8 ? "int8" : "float"}
              onChange={setPrecision}
            />
          )}
          {controls}
        </Group>
      </Paper>
      {children(setting)}
      <Columns minWidth={460}>
        {speed && (
          <Panel title="Time by layer" hint={`Measured on ${speed.cpu}. Click a layer to open it.`}>
            <LayerChart
              label="Time by layer"
              axisName="Time"
              formatValue={formatMilliseconds}
              ids={ids}
              series={[
                { name: "Original", color: "original", values: layers.map(({ ms }) => ms[0]) },
                {
                  name: `At ${settingLabel}`,
                  color: "time",
                  values: layers.map((layer) => getTime(layer, setting)),
                },
              ]}
            />
          </Panel>
        )}
        {loss && (
          <Panel title={<Term name="Sensitivity">Loss by layer</Term>} hint={loss.metric}>
            <LayerChart
              label="Loss by layer"
              axisName="Loss"
              formatValue={formatNumber}
              ids={ids}
              series={[
                {
                  name: `At ${settingLabel}`,
                  color: "loss",
                  values: layers.map((layer) => getLoss(layer, setting)),
                },
              ]}
            />
          </Panel>
        )}
      </Columns>
      <Columns minWidth={460}>
        {loss && (
          <Panel
            title="Loss by layer and sparsity"
            hint="The stronger the colour, the more the outputs change."
          >
            <LossHeatMap curves={curves} int8={int8} />
          </Panel>
        )}
        {speed && loss && (
          <Panel
            title="Gain against loss"
            hint={`Each layer at ${settingLabel}. The best to prune are low and to the right.`}
          >
            <GainLossChart layers={layers} setting={setting} />
          </Panel>
        )}
      </Columns>
    </>
  );
}

interface SpeedMetricsProps {
  speed: Api["SpeedProfile"];
  curves: Curves;
  setting: LayerSetting;
  settingLabel: string;
}

function SpeedMetrics({ speed, curves, setting, settingLabel }: SpeedMetricsProps) {
  let totalMs = speed.fixed_ms;
  let limitedCount = 0;
  for (const layer of curves.layers) {
    let { index } = setting;
    while (index > 0 && getTime(layer, { ...setting, index }) === null) index--;
    if (index < setting.index) limitedCount++;
    totalMs += getTime(layer, { ...setting, index }) ?? 0;
  }
  const limitedText = limitedCount ? `; ${limitedCount} at their highest profiled sparsity` : "";
  return (
    <Columns minWidth={160}>
      <Stat
        label="ONNX Runtime"
        term="Latency"
        source="Measured"
        value={formatMilliseconds(speed.baseline_ms)}
        detail={`the original, at ${formatConditions(speed.shapes, speed.cores)}`}
      />
      <Stat
        label={`Dense in ${getEngineLabel(speed.runtime)}`}
        term="Engine"
        source="Measured"
        value={formatMilliseconds(speed.dense_ms)}
        detail={`${formatSpeedup(speed.baseline_ms / speed.dense_ms)} the speed of ONNX Runtime`}
      />
      <Stat
        label={`All at ${settingLabel}`}
        source="Predicted"
        value={formatMilliseconds(totalMs)}
        detail={`${formatSpeedup(speed.baseline_ms / totalMs)} the speed of ONNX Runtime${limitedText}`}
      />
      <Stat
        label="Fixed time"
        term="Fixed time"
        source="Measured"
        value={formatMilliseconds(speed.fixed_ms)}
        detail={`${formatPercent(speed.fixed_ms / speed.dense_ms)} of the dense time`}
      />
    </Columns>
  );
}
