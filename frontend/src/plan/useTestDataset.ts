import type { Api } from "../api/client";
import { useSearchParameter } from "../ui/useSearchParameter";

/** The id of the plan's test dataset, or null for the held-out split. The URL overrides `version`. */
export function useTestDataset(version: Api["SavedPlan"] | undefined) {
  const [parameter, setParameter] = useSearchParameter("test");
  const datasetId = (parameter ?? version?.eval_dataset_id) || null;
  return [datasetId, (id: string | null) => setParameter(id ?? "")] as const;
}
