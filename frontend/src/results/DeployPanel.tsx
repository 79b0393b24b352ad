import { Tabs } from "@mantine/core";
import type { Api } from "../api/client";
import { Panel } from "../ui/Panel";
import { useSearchParameter } from "../ui/useSearchParameter";
import { CompiledModel } from "./CompiledModel";
import { StandardModel } from "./StandardModel";

interface Props {
  model: Api["Model"];
  /** The runtime that the model was optimized for. */
  runtime: Api["Measurement"]["runtime"];
}

export function DeployPanel({ model, runtime }: Props) {
  const [requestedTab, setTab] = useSearchParameter("deploy");
  const isCompiled =
    (requestedTab ?? (runtime === "billhook" ? "compiled" : "standard")) === "compiled";
  return (
    <Panel title="Deploy">
      <Tabs value={isCompiled ? "compiled" : "standard"} onChange={setTab} keepMounted={false}>
        <Tabs.List mb="sm">
          <Tabs.Tab value="compiled">Compiled model</Tabs.Tab>
          <Tabs.Tab value="standard">Standard ONNX</Tabs.Tab>
        </Tabs.List>
        <Tabs.Panel value="compiled">
          <CompiledModel model={model} />
        </Tabs.Panel>
        <Tabs.Panel value="standard">
          <StandardModel model={model} runtime={runtime} />
        </Tabs.Panel>
      </Tabs>
    </Panel>
  );
}
