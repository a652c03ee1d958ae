#!/bin/bash
# A real Slurm cluster on one machine: slurmctld, and the nodes n1 and n2 with four NPUs each.
#
#   cluster.sh check         says what this machine lacks for it, if anything
#   cluster.sh run DIR       runs it until standard input ends; prints "ready" once it takes jobs
#
# With DIR/bin first on PATH, Slurm's commands reach it. While it runs, a line "kill NODE" on standard input ends
# all of a node's processes, and "boot NODE" starts it again.
#
# The controller and each node have a network, a host name and process ids of their own, with no route out. So
# nothing listens on the machine's own network, and no process outlives the script.
set -eu
PATH=$PATH:/usr/sbin:/sbin
script=$(realpath "$0")
network=192.0.2
isolated=(unshare --net --uts --mount --pid --fork --mount-proc --kill-child)

check() {
    for program in slurmctld slurmd srun munged ip unshare nsenter; do
        if ! command -v $program > /dev/null; then
            echo "$program is absent; install slurmctld, slurmd, slurm-client, munge and iproute2"
            return 1
        fi
    done
    if ! "${isolated[@]}" ip link add name cluster type bridge 2> /dev/null; then
        echo "a test cluster needs namespaces and a bridge of its own, which only root can make"
        return 1
    fi
}

configure() {
    mkdir -p bin state dev
    (umask 077 && head -c 128 /dev/urandom > munge.key)
    printf '%s\n' "127.0.0.1 localhost" "$network.10 login" "$network.1 n1" "$network.2 n2" > hosts
    for number in 0 1 2 3; do mknod dev/davinci$number c 1 3; done
    echo "Name=npu File=$PWD/dev/davinci[0-3]" > gres.conf
    cat > slurm.conf << END
ClusterName=fluxperf
SlurmctldHost=login($network.10)
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdSpoolDir=$PWD/spool-%n
SlurmdPidFile=$PWD/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=npu
NodeName=n1 NodeAddr=$network.1 CPUs=4 RealMemory=4096 Gres=npu:4
NodeName=n2 NodeAddr=$network.2 CPUs=4 RealMemory=4096 Gres=npu:4
PartitionName=main Nodes=ALL Default=YES
PartitionName=short Nodes=ALL MaxTime=5
PartitionName=urgent Nodes=ALL PriorityTier=2
END
}

# Joins the namespaces of the process $1 to the controller's bridge, as node $2.
connect() {
    until [ "$(readlink /proc/$1/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.02; done
    ip link add name "to$1" type veth peer name eth0 address "02:00:00:00:00:0${2#n}" netns "$1"
    ip link set "to$1" master cluster up
}

node() {
    hostname "$1"
    until ip link show eth0 > /dev/null 2>&1; do sleep 0.02; done
    ip address add "$network.${1#n}/24" dev eth0
    ip link set eth0 up
    ip link set lo up
    slurmd -D -b -N "$1" &
    wait
}

controller() {
    trap 'rm -r bin' EXIT
    hostname login
    mount --bind hosts /etc/hosts
    ip link set lo up
    ip link add name cluster address 02:00:00:00:00:10 type bridge
    ip address add $network.10/24 dev cluster
    ip link set cluster up
    munged -F -f --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" --pid-file="$PWD/munge.pid" \
        --seed-file="$PWD/munge.seed" > munge.log 2>&1 &
    until [ -S munge.socket ]; do sleep 0.02; done
    slurmctld -D > slurmctld.log 2>&1 &
    declare -A nodes
    boot() {
        "${isolated[@]}" bash "$script" node "$1" < /dev/null >> "$1.log" 2>&1 &
        nodes[$1]=$!
        connect $! "$1"
    }
    boot n1
    boot n2
    until [ "$(sinfo -h -p main -t idle -o %D 2> /dev/null)" = 2 ]; do
        [ $SECONDS -lt 90 ] || { tail ./*.log >&2; exit 1; }
        sleep 0.2
    done
    echo ready
    while read -r order name; do
        case $order in
            kill) kill -KILL "${nodes[$name]}" ;;
            boot) boot "$name" ;;
        esac
    done
}

run() {
    mkdir -p "$1"
    cd "$1"
    configure
    export SLURM_CONF=$PWD/slurm.conf
    for program in srun sbatch salloc squeue scancel scontrol sinfo; do
        # This script's id stays that of the namespaces' owner. A job's command is in a node's already.
        cat > bin/$program << END
#!/bin/sh
export SLURM_CONF='$SLURM_CONF'
echo "$program \$*" >> '$PWD/commands.log'
grep -q "^$network.10 login" /etc/hosts && exec $(command -v $program) "\$@"
exec nsenter --target $$ --net --uts $(command -v $program) "\$@"
END
        chmod +x bin/$program
    done
    exec "${isolated[@]}" bash "$script" controller
}

case ${1-} in
    check | run | controller | node) "$@" ;;
    *) echo "usage: $0 check | run DIR" >&2 && exit 2 ;;
esac
