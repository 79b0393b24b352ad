import type { Api } from "../api/client";
import { JobCard } from "../jobs/JobStatus";
import { isActive } from "../jobs/useJobs";
import { FileDrop } from "../ui/FileDrop";
import { Screen } from "../ui/Screen";
import { useImport } from "./useImport";

interface Props {
  project: Api["Project"];
  models: Api["Model"][];
}

/** Replaces every project screen until the original model has been loaded. */
export default function ModelUploadScreen({ project, models }: Props) {
  const upload = useImport(project.id);
  const job = models[0]?.job;
  const isLoading = job && isActive(job);
  return (
    <Screen
      title={isLoading ? "Reading the model" : "Add a model"}
      description="Billhook finds its layers, checks it, and counts its MACs."
    >
      {job && <JobCard job={job} />}
      {!isLoading && (
        <FileDrop title="Drop a model" upload={upload} height={200}>
          If the model keeps its weights in other files, drop them along with it.
        </FileDrop>
      )}
    </Screen>
  );
}
