import { Container, Kbd, Table } from "@mantine/core";
import { Panel } from "../ui/Panel";
import { Screen } from "../ui/Screen";
import { GLOSSARY } from "./terms";

const SHORTCUTS = {
  "1 … 9": "Go to that screen of the project",
  "/": "Search the layers",
  "↑ ↓": "In a table, select the previous or next layer",
  "← →": "On a slider, move the goal or the sparsity",
  Esc: "Close the selected layer",
  J: "Show the jobs",
  T: "Switch between the light and the dark theme",
  "?": "Show this page",
};

export default function GlossaryScreen() {
  return (
    <Container size="md" p={0}>
      <Screen
        title="Glossary and shortcuts"
        description="A term with a dotted underline shows its definition on hover or focus."
      >
        <Panel title="Keyboard shortcuts">
          <Table>
            <Table.Tbody>
              {Object.entries(SHORTCUTS).map(([key, action]) => (
                <Table.Tr key={key}>
                  <Table.Th w={180} scope="row">
                    <Kbd>{key}</Kbd>
                  </Table.Th>
                  <Table.Td>{action}</Table.Td>
                </Table.Tr>
              ))}
            </Table.Tbody>
          </Table>
        </Panel>
        <Panel title="Glossary">
          <Table>
            <Table.Tbody>
              {Object.entries(GLOSSARY).map(([name, definition]) => (
                <Table.Tr key={name}>
                  <Table.Th w={180} scope="row">
                    {name}
                  </Table.Th>
                  <Table.Td>{definition}</Table.Td>
                </Table.Tr>
              ))}
            </Table.Tbody>
          </Table>
        </Panel>
      </Screen>
    </Container>
  );
}
