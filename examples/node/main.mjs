// Reserves an estimate, does the work and settles for the true cost, three times.
// It needs a server on the policy of docs/recipes/reservations.md.
import { Headgate } from "./headgate.mjs";

const generate = async () => 25;

async function call(url, team) {
  const headgate = new Headgate(url, { timeoutMs: 2000, onFailure: "deny" });
  const answer = await headgate.check({ attrs: { team, estimate: 60 }, reserve: true });
  if (!answer.allowed) return `refused: ${answer.reason}`;
  let used = 0;
  try {
    used = await generate();
  } finally {
    await headgate.settle(answer, { tokens: used });
  }
  return `used ${used}`;
}

for (let i = 0; i < 3; i++) console.log(await call(process.argv[2] ?? "http://127.0.0.1:8081", "node"));
