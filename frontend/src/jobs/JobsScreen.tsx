import { Container, Paper } from "@mantine/core";
import { Screen } from "../ui/Screen";
import { JobList } from "./JobList";

export default function JobsScreen() {
  return (
    <Container size="md" p={0}>
      <Screen title="Jobs" description="The latest jobs of all projects.">
        <Paper withBorder p="md">
          <JobList />
        </Paper>
      </Screen>
    </Container>
  );
}
