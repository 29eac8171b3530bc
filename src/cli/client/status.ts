import type { Command } from 'commander';
import type { ClusterView } from '../../api/types.js';
import { counted, printLine, printTable } from '../output.js';
import { type ReadFlags, readCommand, show } from './command.js';
import { connect } from './connect.js';

function printCluster({ id, version, quorum, replicationFactor, repositories, repairs, nodes }: ClusterView): void {
  const healthy = nodes.filter((node) => node.healthy).length;
  printTable([
    ['Cluster', `${id} (Comitia ${version})`],
    ['Nodes', `${healthy} of ${nodes.length} healthy`],
    ['Repositories', repositories],
    ['Replication', `${counted(replicationFactor, 'replica')}, quorum ${quorum}`],
    ['Repairs', `${repairs.running} running, ${repairs.completed} completed`],
  ]);
  printLine();
  printTable([
    ['NODE', 'ADDRESS', 'STATE', 'VERSION', 'GIT', 'SAFE TO STOP'],
    ...nodes.map((node) => [
      node.name,
      node.address,
      node.healthy ? 'healthy' : 'down',
      node.version,
      node.gitVersion,
      node.safeToStop ? 'yes' : 'no',
    ]),
  ]);
  const troubled = nodes.filter((node) => node.problem);
  if (troubled.length > 0) printLine();
  for (const { name, problem } of troubled) printLine(`${name}: ${problem}`);
}

export function addStatusCommand(program: Command): void {
  readCommand(program, 'status', 'show the cluster and the health of its nodes').action(async (flags: ReadFlags) => {
    const client = await connect(flags);
    show(flags, await client.cluster(), printCluster);
  });
}
