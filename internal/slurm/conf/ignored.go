package conf

import "os"

// Reasons that several keys share.
const (
	lacking   = "Sluice does not support it"
	obsolete  = "it is outdated, in Slurm too"
	contained = "jobs are always bound and contained"
	recorded  = "history and accounts are built in"
	joined    = "hosts find each other through `sluice init` and `sluice join`"
)

// ignoredKeys are the keys of slurm.conf that Sluice knows and does not honour.
func ignoredKeys() []key {
	return []key{
		// Guards and limits.
		{"MaxStepCount", unenforcedLimit("Sluice allows every job ten million steps", 40_000)},
		{"MaxTasksPerNode", unenforcedLimit("Sluice limits the tasks on a node by its CPUs", 512)},
		{"MCSPlugin MCSParameters", refused("Sluice has no MCS labels")},
		{"BurstBufferType", refused("Sluice has no burst buffers")},
		{"FederationParameters", refused("Sluice has no federation of clusters")},
		{"AccountingStorageExternalHost", refused("each cluster has its own accounts, and shares no database")},
		{"AcctGatherProfileType", refused("Sluice gathers no profiles")},
		{"PlugStackConfig", refused("Sluice runs no SPANK plugin")},
		{"SwitchType", flags([]key{{"switch/nvidia_imex", refused("Sluice has no IMEX channels")}},
			unsupported(lacking, "none")).unlisted()},

		// What Sluice does in its own way.
		{"AccountingStorageType", needless(recorded).showing("accounting_storage/slurmdbd")},
		{"JobAcctGatherType", needless(recorded).showing("jobacct_gather/cgroup")},
		{"ProctrackType", needless(contained).showing("proctrack/cgroup")},
		{"TaskPlugin", needless(contained).showing("task/cgroup,task/affinity")},
		{"MpiDefault", needless("every step is offered PMIx and PMI").showing("pmix")},
		{"AccountingStorageHost AccountingStorageBackupHost AccountingStoragePort AccountingStorageUser " +
			"AccountingStoragePass AccountingStorageLoc AccountingStorageParameters AccountingStoreJobComment MaxDBDMsgs " +
			"JobAcctGatherFrequency DefaultStorageHost DefaultStorageLoc DefaultStoragePass DefaultStoragePort " +
			"DefaultStorageType DefaultStorageUser", needless(recorded)},
		{"SlurmctldHost SlurmctldAddr SlurmctldPort SlurmdPort ControlMachine ControlAddr BackupController BackupAddr " +
			"SlurmctldTimeout SrunPortRange MpiParams CommunicationParameters MessageTimeout TCPTimeout RoutePlugin " +
			"EioTimeout EpilogMsgTime KeepAliveTime MsgAggregationParams", needless(joined)},
		{"AuthType AuthInfo AuthAltTypes AuthAltParameters CredType CryptoType HashPlugin TLSType TLSParameters " +
			"CertgenType CertgenParameters CertmgrType CertmgrParameters JobCredentialPrivateKey " +
			"JobCredentialPublicCertificate SlurmctldHttpAuthParameters SlurmdHttpAuthParameters",
			needless("identity comes from the kernel and the cluster's certificates")},
		{"SlurmUser SlurmdUser", needless("daemons run as whoever starts them")},
		{"StateSaveLocation SlurmdSpoolDir SlurmctldPidFile SlurmdPidFile SlurmctldLogFile SlurmdLogFile SlurmSchedLogFile " +
			"SlurmctldDebug SlurmdDebug SlurmctldSyslogDebug SlurmdSyslogDebug SlurmSchedLogLevel DebugFlags LogTimeFormat",
			needless("state and logs are kept in the cluster's own folder")},
		{
			"PluginDir LaunchType PrEpPlugins PrEpParameters CoreSpecPlugin DataParserParameters HttpParserType UrlParserType",
			needless("Sluice has no plugins"),
		},
		{"PriorityCalcPeriod GroupUpdateForce GroupUpdateTime GetEnvTimeout BatchStartTimeout CompleteWait InactiveLimit",
			needless("Sluice acts on events, not at intervals")},
		{"FastSchedule CacheGroups SchedulerPort SchedulerAuth SchedulerRootFilter CheckpointType JobCheckpointDir " +
			"MemLimitEnforce ChosLoc Layouts SallocDefaultCommand ExtSensorsFreq ExtSensorsType PowerParameters " +
			"PowerPlugin SlurmctldPlugstack SlurmdPlugstack",
			needless(obsolete)},

		// What Sluice lacks.
		{"PowerAction", unsupported("name the programs themselves in SuspendProgram and ResumeProgram")},
		{
			"JobCompHost JobCompParams JobCompPass JobCompPassScript JobCompPort JobCompUser",
			unsupported("Sluice has only jobcomp/filetxt and jobcomp/script, which do not use it"),
		},
		{"AcctGatherNodeFreq AcctGatherEnergyType AcctGatherInterconnectType AcctGatherInfinibandType AcctGatherFilesystemType",
			unsupported("Sluice measures the energy of GPUs alone, and no network or file system", "0")},
		{"SrunProlog SrunEpilog ResvProlog ResvEpilog UnkillableStepProgram " +
			"SlurmctldPrimaryOnProg SlurmctldPrimaryOffProg CliFilterPlugins CliFilterParameters",
			unsupported("Sluice does not run this hook")},
		{"PrologTimeout EpilogTimeout HealthCheckTimeout", unsupported("PrologEpilogTimeout bounds every hook")},
		{
			"PrologFlags",
			flags([]key{
				{"Alloc Contain", needless("the prolog runs, and containment begins, when a job is given its nodes")},
				{"X11", needless("--x11 always works")},
			}, unsupported(lacking)).unlisted(),
		},
		{"HealthCheckNodeState", unsupported("the check runs on every node", "ANY")},
		{"ScronParameters", unsupported("scrontab is always on, and scancel treats its jobs as any other", "enable")},
		{"MaxJobId", unsupported("job ids never wrap around")},
		{"BcastExclude BcastParameters CpuFreqDef " +
			"CpuFreqGovernors GpuFreqDef InteractiveStepOptions LicenseParameters " +
			"MetricsType MetricsAuthUsers MetricsParameters NodeFeaturesPlugins PriorityParameters " +
			"PrioritySiteFactorParameters PrioritySiteFactorPlugin PropagatePrioProcess ReconfigFlags ResvOverRun " +
			"SchedulerTimeSlice SwitchParameters TopologyParam X11Parameters", unsupported(lacking, "0", "no", "none")},
	}
}

// unlisted keeps a key out of `scontrol show config`.
func (v value) unlisted() value { return value{set: v.set} }

// noteUnreadFiles warns of Slurm's other configuration files beside slurm.conf, which Sluice does not read.
func (l *loader) noteUnreadFiles() {
	for _, name := range []string{
		"acct_gather.conf", "burst_buffer.conf", "helpers.conf", "mpi.conf",
		"namespace.yaml", "oci.conf", "resources.yaml", "slurmdbd.conf",
	} {
		l.noteUnread(name, "this file has no effect: Sluice does not read it")
	}
	l.noteUnread("plugstack.conf", "this file has no effect: Sluice runs no SPANK plugin")
}

func (l *loader) noteUnread(name, warning string) {
	path, _ := l.beside(name)
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		l.files = append(l.files, path)
		l.warn(Position{File: path}, "%s", warning)
	}
}
