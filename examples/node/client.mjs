// A client for `foreword serve`, written from docs/protocol.md. After `npm install`:
//   node client.mjs ipc:///tmp/foreword-$UID/requests "prompt text" < text.txt
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { decode, encode } from "@msgpack/msgpack";
import { Request } from "zeromq";

// Refusals that may pass with time or a restart, and so are worth another try.
const TEMPORARY = new Set(["stopping", "unavailable", "disk_full"]);

// One request at a time: await each call before making the next.
class Client {
  #socket = null;
  #producer = randomUUID();
  #seq = 0;

  constructor(endpoint, { timeoutMs = 5000, tries = 6 } = {}) {
    Object.assign(this, { endpoint, timeoutMs, tries });
  }

  feed(text, stream = "default") { return this.#write({ op: "feed", stream, text }); }
  closeStream(stream = "default") { return this.#write({ op: "close", stream }); }
  score(text, stream = "default") { return this.#call({ op: "score", stream, text }); }
  predict(text, k = 10, stream = "default") { return this.#call({ op: "predict", stream, text, k }); }
  stats() { return this.#call({ op: "stats" }); }

  disconnect() {
    this.#socket?.close();
    this.#socket = null;
  }

  // Every try carries the same producer and seq, so the server carries it out only once.
  async #write(fields) {
    try {
      return await this.#call({ ...fields, producer: this.#producer, seq: ++this.#seq });
    } catch (error) {
      // A try whose reply was lost may have used up this seq, so neither it nor the next is
      // safe for other text. Start again under a new name.
      this.#producer = randomUUID();
      this.#seq = 0;
      throw error;
    }
  }

  async #call(fields) {
    const frame = encode({ v: 1, ...fields });
    let problem;
    for (let tried = 0; tried < this.tries; tried++) {
      if (tried > 0) await sleep(1000);
      const reply = await this.#exchange(frame);
      if (reply?.ok) return reply;
      problem = reply ? `${reply.error}: ${reply.message}` : `no reply from ${this.endpoint}`;
      if (reply && !TEMPORARY.has(reply.error)) break;
      this.disconnect(); // A REQ socket that missed its reply cannot send again.
    }
    throw new Error(`${fields.op} failed: ${problem}`);
  }

  // The reply, or null after a timeout.
  async #exchange(frame) {
    if (!this.#socket) {
      // Without linger 0, closing the socket would wait for a server that has gone.
      this.#socket = new Request({ linger: 0, sendTimeout: this.timeoutMs, receiveTimeout: this.timeoutMs });
      this.#socket.connect(this.endpoint);
    }
    try {
      await this.#socket.send(frame);
      return decode((await this.#socket.receive())[0]);
    } catch (error) {
      if (error.code === "EAGAIN") return null;
      throw error;
    }
  }
}

const [endpoint, prompt, ...extra] = process.argv.slice(2);
const client = new Client(endpoint);
try {
  if (prompt === undefined || extra.length) throw new Error('usage: node client.mjs ENDPOINT "prompt text" < text.txt');
  // readline drops each line's end. Put one back, so that the whole line is learnt at once.
  for await (const line of createInterface({ input: process.stdin, crlfDelay: Infinity })) {
    await client.feed(`${line}\n`);
  }
  const { tokens } = await client.stats();
  const { scores } = await client.score(prompt); // This includes the line end that the server adds.
  const { predictions } = await client.predict(prompt, 3);
  console.log(JSON.stringify({ tokens, logprob: scores.logprobs.reduce((a, b) => a + b, 0), predictions }));
} catch (error) {
  console.error(error.message.replaceAll("\n", " "));
  process.exitCode = 1;
} finally {
  client.disconnect();
  process.stdin.destroy(); // After an error, input that is still open would keep the process alive.
}
