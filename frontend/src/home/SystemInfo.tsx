import { Anchor, Badge, Table } from "@mantine/core";
import { describeCpu, getEngineLabel, useSystem, useWorkers } from "../api/system";
import { Term } from "../glossary/Term";
import { DescriptionList } from "../ui/DescriptionList";
import { Panel } from "../ui/Panel";
import { QueryBoundary } from "../ui/QueryBoundary";

export function SystemInfo() {
  const system = useSystem();
  const apiLink = (
    <Anchor href="/api/docs" size="sm">
      REST API
    </Anchor>
  );
  return (
    <>
      <Panel title="This machine" actions={apiLink}>
        <QueryBoundary query={system} height={44}>
          {({ cpu, engines }) => (
            <DescriptionList
              entries={{
                CPU: describeCpu(cpu),
                Engines: engines
                  .map(({ name, version }) => `${getEngineLabel(name)} ${version}`)
                  .join(" · "),
              }}
            />
          )}
        </QueryBoundary>
      </Panel>
      {system.data?.cluster && <WorkerList />}
    </>
  );
}

function WorkerList() {
  return (
    <Panel title={<Term name="Worker">Workers</Term>}>
      <QueryBoundary query={useWorkers()} height={44}>
        {(workers) => (
          <Table
            data={{
              head: ["Name", "CPU", "State"],
              body: workers.map(({ name, cpu, busy }) => [
                name,
                describeCpu(cpu),
                <Badge key={name} color={busy ? "blue" : "gray"}>
                  {busy ? "busy" : "free"}
                </Badge>,
              ]),
            }}
          />
        )}
      </QueryBoundary>
    </Panel>
  );
}
