import { Client } from "ruche";

const client = new Client({ agent: "planner" });

await client.submit("count-words", [
  { to: "queue:words", step: "first", body: "the workers gather nectar" },
  { to: "queue:words", step: "last", body: "honey", afterSteps: ["first"] },
]);
for await (const { delivery } of client.results("count-words")) {
  console.log(delivery.step, delivery.state, delivery.result);
}
