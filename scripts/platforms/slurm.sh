#!/usr/bin/env bash
# Checks sweeps on a real Slurm of one node: scripts/platforms/slurm.sh SCRATCH_FOLDER [CHECK...]
# Run it as root, with rltrain's dependencies and the sweep extra in $PYTHON. Every server listens on loopback.
source "$(dirname "$0")/common.sh"

LIB=$SCRATCH/root/usr/lib/x86_64-linux-gnu
STATE=$SCRATCH/state

make_system() {
    unpack root slurm-client slurmctld slurmd slurmdbd slurm-wlm-mysql-plugin munge mariadb-{server,server-core,client-core}
    for name in slurmctld slurmd slurmstepd; do  # under Debian's name, slurmctld crashes with accounting
        ln -sf $name-wlm root/usr/sbin/$name
    done
}

write_config() {
    cat > slurm.conf <<END
ClusterName=one
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$STATE/munge.sock
PluginDir=$LIB/slurm-wlm
PlugStackConfig=$STATE/plugstack.conf
StateSaveLocation=$STATE/saved
SlurmdSpoolDir=$STATE/spool
SlurmctldPidFile=$STATE/slurmctld.pid
SlurmdPidFile=$STATE/slurmd.pid
SlurmctldLogFile=$STATE/slurmctld.log
SlurmdLogFile=$STATE/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
ReturnToService=2
MaxArraySize=2
KillWait=15
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=16819
AccountingStoragePass=$STATE/munge.sock
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=12 RealMemory=64000
PartitionName=cpu Nodes=ALL Default=YES PriorityTier=1
PartitionName=scavenge Nodes=ALL PriorityTier=1 PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2
PartitionName=closed Nodes=ALL State=DOWN
END
    grep -v '^Accounting' slurm.conf > no_accounting.conf  # for clients, whose sacct then fails
    printf 'CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n' > cgroup.conf
    cat > slurmdbd.conf <<END
DbdHost=localhost
DbdPort=16819
CommunicationParameters=NoInAddrAny
SlurmUser=root
AuthInfo=socket=$STATE/munge.sock
PluginDir=$LIB/slurm-wlm
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
PidFile=$STATE/slurmdbd.pid
LogFile=$STATE/slurmdbd.log
END
    chmod 600 slurmdbd.conf
}

# await COMMAND...: until it succeeds, for a minute at most.
await() {
    for _ in $(seq 60); do
        if "$@" > /dev/null 2>&1; then return; fi
        sleep 1
    done
    echo "This never succeeded: $*. See the logs in $STATE." >&2
    exit 1
}

servers=()
serve() {
    "$@" >> servers.log 2>&1 &
    servers=($! "${servers[@]}")
}

start_servers() {
    mungekey --create --keyfile=munge.key
    serve munged --foreground --key-file="$STATE/munge.key" --socket="$STATE/munge.sock" \
        --pid-file="$STATE/munge.pid" --seed-file="$STATE/munge.seed"
    local database=(--no-defaults --basedir="$SCRATCH/root/usr" --datadir="$STATE/db" --user=root)
    mariadb-install-db "${database[@]}" --skip-test-db >> servers.log
    serve mariadbd "${database[@]}" --skip-networking --socket="$STATE/db.sock"
    await test -S db.sock
    await test -S munge.sock
    serve env MYSQL_UNIX_PORT="$STATE/db.sock" slurmdbd -D
    await sacctmgr list cluster
    serve slurmctld -D
    serve slurmd -D -d "$SCRATCH/root/usr/sbin/slurmstepd"
    await sh -c 'sinfo --noheader --partition=cpu | grep idle'
}

stop_servers() {
    scancel --user=root --signal=KILL --full 2> /dev/null || true
    for server in "${servers[@]}"; do
        kill "$server" 2> /dev/null && wait "$server" || true
    done
}

once system make_system
install_rltrain
export PATH=$SCRATCH/root/usr/bin:$SCRATCH/root/usr/sbin:$PATH SLURM_CONF=$STATE/slurm.conf
export LD_LIBRARY_PATH=$LIB:$LIB/slurm-wlm:$SCRATCH/root/lib/x86_64-linux-gnu
rm -rf "$STATE"
mkdir -p "$STATE"/{saved,spool}
cd "$STATE"
write_config
trap stop_servers EXIT
start_servers

cd "$SCRATCH/work"
PYTHONPATH=$SCRATCH/code:$HERE "$PYTHON" "$HERE/check_slurm.py" "$@"
