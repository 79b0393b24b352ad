import { Button, Code, Container, Paper, Stack, Text, TextInput, Title } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { signIn } from "../api/session";

export function SignIn() {
  const [token, setToken] = useState("");
  const submit = useMutation({
    // Accept the whole link as well as the token in it.
    mutationFn: () => signIn(token.replace(/^.*token=/, "").trim()),
    meta: { showsError: true },
  });
  return (
    <Container component="main" size={440} pt="18vh">
      <Paper
        component="form"
        withBorder
        p="xl"
        onSubmit={(event) => {
          event.preventDefault();
          submit.mutate();
        }}
      >
        <Stack>
          <img src="/logo.svg" alt="" width={40} height={40} />
          <Title order={1}>This Billhook is private</Title>
          <Text size="sm" c="dimmed">
            Open the link that <Code>billhook serve</Code> printed, or paste it or its token here.
          </Text>
          <TextInput
            type="password"
            label="Token"
            required
            withAsterisk={false}
            value={token}
            error={submit.error?.message}
            onChange={(event) => setToken(event.target.value)}
          />
          <Button type="submit" loading={submit.isPending}>
            Open
          </Button>
        </Stack>
      </Paper>
    </Container>
  );
}
