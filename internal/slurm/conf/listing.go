package conf

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// listSettings fills in the values in force of the keys whose rows can show one.
func listSettings(c *api.Config) {
	c.Settings = []*api.Setting{{Key: "TopologyPlugin", Value: topologyPlugin(c.Topologies)}}
	for _, k := range append(clusterKeys(c), ignoredKeys()...) {
		if k.show != nil {
			c.Settings = append(c.Settings, &api.Setting{Key: k.name(), Value: k.show()})
		}
	}
	slices.SortFunc(c.Settings, byKey)
}

func (k key) name() string {
	name, _, _ := strings.Cut(k.names, " ")
	return name
}

func byKey(a, b *api.Setting) int {
	return strings.Compare(strings.ToLower(a.Key), strings.ToLower(b.Key))
}

// Listing is all that `scontrol show config` prints, in order. running has what only a running cluster knows, such as its folder.
//
// Scripts look up keys that Sluice does not honour too. Each of those has the value that describes what Sluice does,
// whatever slurm.conf says. Most name a plugin or a program that it has none of, and are (null).
func Listing(c *api.Config, running []*api.Setting) []*api.Setting {
	propagated := format.Either(len(c.Launch.GetUnpropagatedLimits()) == 0, "ALL", null)
	var perGPU []string
	for _, s := range c.Settings {
		if strings.HasSuffix(s.Key, "PerGPU") && s.Value != "0" && s.Value != "UNLIMITED" {
			perGPU = append(perGPU, s.Key+"="+s.Value)
		}
	}
	all := slices.Concat(running, c.Settings, []*api.Setting{
		{Key: "PropagateResourceLimits", Value: propagated}, {Key: "JobDefaults", Value: format.Null(strings.Join(perGPU, ","))},
	})
	for _, fact := range facts() {
		for name := range strings.FieldsSeq(fact.names) {
			all = append(all, &api.Setting{Key: name, Value: fact.value})
		}
	}
	slices.SortStableFunc(all, byKey)
	return slices.CompactFunc(all, func(a, b *api.Setting) bool { return byKey(a, b) == 0 })
}

// facts are the keys that Slurm lists and that no row shows, by value.
func facts() []option[string] {
	return []option[string]{
		{"AuthType", "auth/sluice"},
		{"CredType", "cred/sluice"},
		{"TLSType", "tls/sluice"},
		{"AccountingStorageHost JobCompHost", "localhost"},
		{"AccountingStoragePort JobCompPort SlurmdPort MaxDBDMsgs EioTimeout GroupUpdateForce PropagatePrioProcess " +
			"SlurmSchedLogLevel", "0"},
		{"AcctGatherNodeFreq BatchStartTimeout CompleteWait GroupUpdateTime InactiveLimit SchedulerTimeSlice", "0 sec"},
		{"EpilogMsgTime", "0 usec"},
		{"ResvOverRun", "0 min"},
		{"PriorityCalcPeriod", "00:00:00"},
		{"MessageTimeout", "10 sec"},
		{"JobAcctGatherFrequency", "3"}, // the longest pause between two rounds of a keeper,
		{"MaxTasksPerNode", "512"},
		{"MaxStepCount", "10000000"},
		{"SrunPortRange", "0-0"},
		{"HealthCheckNodeState", "ANY"},
		{"CpuFreqDef", "Unknown"},
		{"PrologFlags", "Alloc,Contain"},
		{"SlurmctldParameters", "enable_configless,enable_stepmgr"},
		{"SlurmctldDebug SlurmdDebug", "info"},
		{"LogTimeFormat", "iso8601_ms"},
		{"InteractiveStepOptions", "--interactive --preserve-env --pty $SHELL"},
		{"AccountingStorageBackupHost AccountingStorageExternalHost AccountingStorageParameters AcctGatherEnergyType " +
			"AcctGatherFilesystemType AcctGatherInterconnectType AcctGatherProfileType AuthAltTypes AuthAltParameters AuthInfo " +
			"BcastExclude BcastParameters BurstBufferType CertgenParameters CertgenType CertmgrParameters CertmgrType " +
			"CliFilterParameters CliFilterPlugins CommunicationParameters CpuFreqGovernors DataParserParameters DebugFlags " +
			"FederationParameters GpuFreqDef HashPlugin HealthCheckTimeout HttpParserType JobAcctGatherParams " +
			"JobCompParams JobCompPass JobCompUser LicenseParameters MCSPlugin MCSParameters " +
			"MetricsAuthUsers MetricsParameters MetricsType MpiParams NodeFeaturesPlugins PluginDir PlugStackConfig " +
			"PrEpParameters PrEpPlugins PriorityParameters PrioritySiteFactorParameters PrioritySiteFactorPlugin " +
			"ReconfigFlags ResvEpilog ResvProlog ScronParameters SlurmctldAddr " +
			"SlurmctldHttpAuthParameters SlurmctldPidFile SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg SlurmctldSyslogDebug " +
			"SlurmctldTimeout SlurmdHttpAuthParameters SlurmdParameters SlurmdPidFile SlurmdSyslogDebug SlurmSchedLogFile " +
			"SrunEpilog SrunProlog SwitchParameters SwitchType " +
			"TaskPluginParam TCPTimeout TLSParameters TopologyParam UnkillableStepProgram UrlParserType X11Parameters", null},
	}
}
