import { Checkbox, Group, Select } from "@mantine/core";
import { type ReactNode, useMemo } from "react";
import { usePalette } from "../charts/palette";
import { type LayerMetrics, useLayerMetrics } from "../layers/useLayerMetrics";
import { indexById } from "../profiles/curves";
import { useProject } from "../project/context";
import {
  formatCompact,
  formatCount,
  formatMilliseconds,
  formatNumber,
  formatPercent,
  formatShape,
} from "../ui/format";
import { Panel } from "../ui/Panel";
import { useSearchParameter } from "../ui/useSearchParameter";
import { GraphCanvas, type GraphNode } from "./GraphCanvas";
import { condenseGraph } from "./graphLayout";

const COLOR_MODES = {
  Time: { color: "time", metric: "ms", formatValue: formatMilliseconds },
  Sensitivity: { color: "loss", metric: "sensitivity", formatValue: formatNumber },
  Sparsity: { color: "sparsity", metric: "sparsity", formatValue: formatPercent },
  MACs: { color: "macs", metric: "macs", formatValue: formatCompact },
} as const;

/** Prefix input names, as a tensor and a node may have the same name. */
const getInputKey = (name: string) => `Input: ${name}`;

type ColorMode = keyof typeof COLOR_MODES;

export function GraphView({ viewSwitch }: { viewSwitch: ReactNode }) {
  const { summary, getLayerName } = useProject();
  const layers = useLayerMetrics();
  const palette = usePalette();
  const [nodeFilter, setNodeFilter] = useSearchParameter("nodes");
  const [requestedMode, setColorMode] = useSearchParameter("color");
  const available = (Object.keys(COLOR_MODES) as ColorMode[]).filter((name) =>
    layers.some((layer) => layer[COLOR_MODES[name].metric] !== undefined),
  );
  const colorMode =
    available.find((name) => name === requestedMode) ?? (available[0] === "Time" ? "Time" : "MACs");
  const { color, metric, formatValue } = COLOR_MODES[colorMode];
  const maxValue =
    metric === "sparsity" ? 1 : Math.max(0, ...layers.map((layer) => layer[metric] ?? 0));

  const nodes = useMemo(() => {
    const metricsById = indexById<LayerMetrics>(layers);
    const inputs = summary.inputs.map(
      ({ name, shape }): GraphNode => ({
        name: getInputKey(name),
        sources: [],
        title: `Input ${name}`,
        subtitle: formatShape(shape),
        intensity: 0,
      }),
    );
    const operators = summary.nodes.map((node): GraphNode => {
      const layer = metricsById.get(node.layers[0] ?? "");
      // Shape nodes have no data dependency, so the condensed graph omits their input edges.
      const sources =
        nodeFilter !== "all" && node.op_type === "Shape"
          ? []
          : [
              ...node.predecessors,
              ...node.inputs
                .map(({ name }) => getInputKey(name))
                .filter((key) => inputs.some(({ name }) => name === key)),
            ];
      return {
        name: node.name,
        sources,
        title: node.op_type,
        layerId: layer?.id,
        subtitle: layer ? getLayerName(layer.id) : formatShape(node.outputs[0]?.shape),
        valueText: layer && formatValue(layer[metric]),
        intensity: (layer?.[metric] ?? 0) / (maxValue || 1),
      };
    });
    const allNodes = [...inputs, ...operators];
    if (nodeFilter === "all") return allNodes;
    // Keep only the first input: an attention mask has an edge to every block.
    return condenseGraph(allNodes, (node) => node.layerId !== undefined || node === inputs[0]);
  }, [summary, layers, getLayerName, nodeFilter, metric, formatValue, maxValue]);

  const gradient = `linear-gradient(to right, ${palette.surface}, ${palette[color]})`;
  return (
    <Panel
      title="Graph"
      hint={`${nodeFilter === "all" ? formatCount(summary.nodes.length, "node") : "The layers, and where their paths join"}. Click a layer to open it.`}
      actions={
        <>
          <Checkbox
            size="xs"
            label="All nodes"
            checked={nodeFilter === "all"}
            onChange={({ target }) => setNodeFilter(target.checked ? "all" : null)}
          />
          <Group gap={6} fz="xs" c="dimmed" mx="xs">
            0
            <span style={{ width: 64, height: 8, borderRadius: 4, background: gradient }} />
            {formatValue(maxValue)}
          </Group>
          <Select
            size="xs"
            w={120}
            aria-label="Colour by"
            data={available}
            value={colorMode}
            onChange={setColorMode}
          />
          {viewSwitch}
        </>
      }
    >
      <GraphCanvas nodes={nodes} color={palette[color]} />
    </Panel>
  );
}
