import { SegmentedControl } from "@mantine/core";
import { useLocalStorage } from "@mantine/hooks";
import { CodeBlock } from "../ui/CodeBlock";

/** The code that runs a model, by language. The selected language is remembered. */
export function Snippets({ snippets }: { snippets: Record<string, string> }) {
  const languages = Object.keys(snippets);
  const [storedLanguage, setLanguage] = useLocalStorage({
    key: "billhook/language",
    defaultValue: "",
  });
  const language = languages.includes(storedLanguage) ? storedLanguage : (languages[0] ?? "");
  return (
    <>
      {languages.length > 1 && (
        <SegmentedControl
          size="xs"
          w="fit-content"
          aria-label="Language"
          data={languages}
          value={language}
          onChange={setLanguage}
        />
      )}
      <CodeBlock label={`${language} code that runs the model`} code={snippets[language] ?? ""} />
    </>
  );
}
