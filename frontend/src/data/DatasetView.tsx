import type { Api } from "../api/client";
import { Columns } from "../ui/Columns";
import { formatBytes, formatCount, formatInteger, formatShape } from "../ui/format";
import { Notes } from "../ui/Notes";
import { Notice } from "../ui/Notice";
import { Panel } from "../ui/Panel";
import { Stat } from "../ui/Stat";
import { SamplePreviews } from "./SamplePreviews";
import { ScoreStat } from "./ScoreStat";

interface Props {
  dataset: Api["Dataset"];
  summary: Api["DatasetSummary"];
}

export function DatasetView({ dataset, summary }: Props) {
  const { kind, samples, labelled, problem, notes, inputs, previews } = summary;
  return (
    <>
      {problem && (
        <Notice kind="error" title="These samples do not fit the model">
          {problem}
        </Notice>
      )}
      <Columns minWidth={220}>
        <Stat
          label="Samples"
          term="Samples"
          value={formatInteger(samples)}
          detail={`${kind}, ${labelled ? "with" : "without"} labels · ${formatCount(dataset.file_count, "file")}, ${formatBytes(dataset.size)}`}
        />
        <ScoreStat summary={summary} />
        <Stat
          label="One sample"
          value={formatShape(inputs[0]?.shape)}
          detail={inputs.map(({ name, dtype }) => `${name} (${dtype})`).join(", ")}
        />
      </Columns>
      <Panel title="Preview" hint="Some samples after preprocessing.">
        <SamplePreviews previews={previews} />
        <Notes notes={notes} />
      </Panel>
    </>
  );
}
