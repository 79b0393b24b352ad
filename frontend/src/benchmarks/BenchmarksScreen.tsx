import { Gauge } from "lucide-react";
import { useItems, useProject } from "../project/context";
import { JobScreen } from "../project/JobScreen";
import { BenchmarkView } from "./BenchmarkView";
import { ModelList } from "./ModelList";
import { NewBenchmark } from "./NewBenchmark";

export default function BenchmarksScreen() {
  const open = useProject();
  const models = useItems("model").ready;
  const datasets = useItems("dataset").ready;
  return (
    <JobScreen
      kind="benchmark"
      title="Benchmarks"
      description="Time this project's models side by side."
      icon={Gauge}
      emptyText="See how each model runs on each engine, and how it scales with batch size and cores."
      renderForm={(onDone) => (
        <NewBenchmark projectState={open} models={models} datasets={datasets} onDone={onDone} />
      )}
      renderResult={({ result }) => result && <BenchmarkView benchmark={result} />}
      footer={<ModelList />}
    />
  );
}
