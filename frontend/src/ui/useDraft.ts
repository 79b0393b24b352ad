import { useLocalStorage } from "@mantine/hooks";

/** Unsaved edits, persisted in localStorage so that they survive reloads and navigation. */
export function useDraft<Draft>(key: string) {
  const [draft, setDraft, discard] = useLocalStorage<Draft | null>({
    key: `billhook/${key}`,
    defaultValue: null,
    getInitialValueInEffect: false,
    sync: false,
  });
  return { draft, setDraft, discard };
}
