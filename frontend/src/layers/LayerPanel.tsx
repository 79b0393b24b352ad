import { Divider, Group, Select, Stack, Text, Title } from "@mantine/core";
import { useHotkeys } from "@mantine/hooks";
import { useQuery } from "@tanstack/react-query";
import { X } from "lucide-react";
import { type ReactNode, useState } from "react";
import { useParams } from "wouter";
import { type Api, client, unwrapResponse } from "../api/client";
import { useProfiles } from "../profiles/useProfiles";
import { useItems, useProject } from "../project/context";
import { toSelectOptions } from "../project/selectOptions";
import { DescriptionList } from "../ui/DescriptionList";
import { formatCompact, formatInteger, formatPercent, formatShape } from "../ui/format";
import { IconButton } from "../ui/IconButton";
import { QueryBoundary } from "../ui/QueryBoundary";
import { useSelectedItem } from "../ui/useSearchParameter";
import { Histogram, SparsityCurve } from "./layerCharts";
import { useSelectedLayer } from "./useSelectedLayer";
import { ZeroPattern } from "./ZeroPattern";

/** The side panel with the details of the selected layer. */
export default function LayerPanel({ layer }: { layer: Api["LayerSummary"] }) {
  const { summary, getLayerName, getFullLayerName } = useProject();
  const [, select] = useSelectedLayer();
  useHotkeys([["Escape", () => select(null), { preventDefault: false }]]);

  const { speed, loss } = useProfiles();
  const layerSpeed = speed?.layers.find(({ id }) => id === layer.id);
  const layerLoss = loss?.layers.find(({ id }) => id === layer.id);
  const consumer = loss?.layers.find(({ feeders }) => feeders.includes(layer.id));
  const nodes = summary.nodes.filter((node) => node.layers.includes(layer.id));
  return (
    <Stack p="md" gap="sm">
      <Group justify="space-between" align="flex-start" wrap="nowrap" gap="xs">
        <Title order={2} style={{ overflowWrap: "anywhere" }}>
          {getLayerName(layer.id)}
        </Title>
        <IconButton icon={X} label="Close the layer" onClick={() => select(null)} />
      </Group>
      <DescriptionList
        entries={{
          Name: getFullLayerName(layer.id) !== getLayerName(layer.id) && getFullLayerName(layer.id),
          Tensor: layer.id,
          Shape: `${formatShape(layer.shape)}, ${layer.dtype}`,
          WeightSection: formatInteger(layer.elements),
          Sparsity: `${formatPercent(layer.sparsity)} in the original`,
          MACs: formatCompact(layer.macs),
          Tied: layer.tied && "Shared with another node",
          "Not quantized": layerLoss?.float_reason,
          "Pruned with": consumer && getLayerName(consumer.id),
          "Not prunable": !consumer && layerLoss?.reason,
        }}
      />
      {layerSpeed && (
        <Section title="Measured time, with its spread">
          <SparsityCurve
            quantity="time"
            sparsities={layerSpeed.sparsities}
            curves={[layerSpeed.ms, layerSpeed.int8_ms, layerSpeed.int8_block4_ms]}
            spreads={[
              layerSpeed.spread_ms,
              layerSpeed.int8_spread_ms,
              layerSpeed.int8_block4_spread_ms,
            ]}
          />
        </Section>
      )}
      {layerLoss && !layerLoss.reason && (
        <Section title={loss?.basis === "weights" ? "Loss, estimated from the weights" : "Loss"}>
          <SparsityCurve
            quantity="loss"
            sparsities={layerLoss.sparsities}
            curves={[layerLoss.losses, layerLoss.int8_losses, layerLoss.int8_block4_losses]}
          />
        </Section>
      )}
      {!layerSpeed && !layerLoss && (
        <Text size="xs" c="dimmed">
          Its speed and loss curves appear here once the model is profiled.
        </Text>
      )}
      <WeightSection layerId={layer.id} />
      {nodes.map((node) => (
        <Section key={node.name} title={node.op_type}>
          <DescriptionList
            entries={{
              Node: node.name,
              Inside: node.parent,
              In: formatActivationShapes(node.inputs),
              Out: formatActivationShapes(node.outputs),
              ...node.attributes,
            }}
          />
        </Section>
      ))}
    </Stack>
  );
}

/** The layer's weights in the original or an optimized model, by default the displayed one. */
function WeightSection({ layerId }: { layerId: string }) {
  const original = useProject().model;
  const results = useItems("model").ready.filter(({ origin }) => origin === "plan");
  const [result] = useSelectedItem("model", results);
  const displayedModel = (useParams().screen === "results" && result) || original;
  const [selectedModelId, setSelectedModelId] = useState<string | null>(null);
  const modelId = selectedModelId ?? displayedModel.id;
  const params = { path: { item_id: modelId }, query: { id: layerId } };
  const detail = useQuery({
    queryKey: ["layer", modelId, layerId],
    queryFn: () => unwrapResponse(client.GET("/api/models/{item_id}/layer", { params })),
    staleTime: "static",
  });
  return (
    <Section title="Weights">
      {results.length > 0 && (
        <Select
          size="xs"
          aria-label="Weights of"
          data={toSelectOptions([...results, original])}
          value={modelId}
          onChange={setSelectedModelId}
        />
      )}
      <QueryBoundary query={detail}>
        {(detail) => (
          <>
            <Histogram detail={detail} />
            <Title order={3}>Zero pattern: {detail.pattern}</Title>
            <ZeroPattern detail={detail} />
          </>
        )}
      </QueryBoundary>
    </Section>
  );
}

function formatActivationShapes(tensors: Api["TensorSummary"][]): string {
  return tensors
    .filter(({ stored }) => !stored)
    .map(({ shape }) => formatShape(shape))
    .join(", ");
}

function Section({ title, children }: { title: string; children: ReactNode }) {
  return (
    <Stack gap={6}>
      <Divider mb={4} />
      <Title order={3}>{title}</Title>
      {children}
    </Stack>
  );
}
