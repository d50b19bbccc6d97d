package hardware

import (
	"fmt"
	"strings"
	"testing"
)

// The files and the output of nvidia-smi here are made up, in the forms that the vendors document.

func (made tree) addNVIDIA(bus, uuid string, minor int) {
	made["proc/driver/nvidia/gpus/"+bus+"/information"] = fmt.Sprintf(
		"Model: \t\t NVIDIA A100\nGPU UUID: \t %s\nDevice Minor: \t %d\nGPU Excluded:\t No\n", uuid, minor)
	made["sys/bus/pci/devices/"+bus+"/config"] = "\xde\x10\xb2\x20\x06\x04\x10\x00\xa1\x00\x02\x03"
	made[fmt.Sprint("dev/nvidia", minor)] = ""
}

func (made tree) setReport(gpus ...string) {
	made["nvidia-smi -q -x"] = "<?xml version=\"1.0\" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM \"nvsmi_device_v12.dtd\">\n" +
		"<nvidia_smi_log>" + strings.Join(gpus, "\n") + "</nvidia_smi_log>\n"
}

func reported(bus, uuid, more string) string {
	return `<gpu id="` + bus + `"><product_name>NVIDIA A100</product_name><uuid>` + uuid + `</uuid>
		<fb_memory_usage><total>40960 MiB</total><used>1024 MiB</used></fb_memory_usage>` + more + `</gpu>`
}

func process(instance, pid, kind string) string {
	return "<process_info>" + instance + "<pid>" + pid + "</pid><type>" + kind +
		"</type><process_name>odd\x01name</process_name><used_memory>512 MiB</used_memory></process_info>"
}

func expectSurvey(t *testing.T, s *Surveyor, want ...string) {
	t.Helper()
	found := s.Survey()
	var got []string
	for _, c := range found.Cards {
		got = append(got, fmt.Sprint(c.Type, " ", c.Uuid, " ", c.Device.File, c.Device.MoreFiles, " ", c.Device.MemoryMib, " ",
			c.Integrated, " ", c.Load, " ", c.Watts, " ", max(Unknown, c.UsedMemory>>20), " ", len(c.Processes)))
	}
	if got, want := strings.Join(append(got, found.Faults...), "\n"), strings.Join(want, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestNVIDIACardsAreMeasuredAndMissed(t *testing.T) {
	files := tree{}
	files.addNVIDIA("0000:07:00.0", "GPU-????", 0)
	files.addNVIDIA("0000:4e:00.0", "GPU-b", 1)
	files.addNVIDIA("0000:87:00.0", "GPU-c", 2)
	files["dev/nvidia2"] = "fenced"
	busy := reported("00000000:07:00.0", "GPU-a", `<utilization><gpu_util>85 %</gpu_util></utilization>
		<gpu_power_readings><average_power_draw>N/A</average_power_draw><instant_power_draw>250.5 W</instant_power_draw>
		</gpu_power_readings><processes>`+process("", "7", "C")+process("", "8", "G")+"</processes>")
	files.setReport(busy, reported("00000000:4E:00.0", "GPU-b", "<power_readings><power_draw>60 W</power_draw></power_readings>"))
	s := files.source().surveyor(nil)
	const first, second = "nvidia_a100 GPU-a /dev/nvidia0[] 40960 false ", "nvidia_a100 GPU-b /dev/nvidia1[] 40960 false "
	expectSurvey(t, s, first+"0.85 250.5 1024 1", second+"-1 60 1024 0")

	files["nvidia-smi -q -x"] = "" // it timed out
	expectSurvey(t, s, first+"-1 -1 -1 0", second+"-1 -1 -1 0")

	files.setReport(busy, reported("00000000:4E:00.0", "GPU-b", "<gpu_recovery_action>Reset</gpu_recovery_action>"))
	expectSurvey(t, s, first+"0.85 250.5 1024 1", second+"-1 -1 1024 0", "GPU 0000:4e:00.0 needs a reset")

	const lost = "GPU 0000:4e:00.0 has fallen off the bus"
	for _, name := range []string{"1: 0000:4E:00.0", "0000:4E:00.0", " 0000:4E:00.0", "1"} {
		files["nvidia-smi -q -x"] = "Unable to determine the device handle for GPU" + name + ": Unknown Error\n"
		expectSurvey(t, s, first+"-1 -1 -1 0", lost)
	}
	files["nvidia-smi -q -x"], files["sys/bus/pci/devices/0000:4e:00.0/config"] = "", strings.Repeat("\xff", 64)
	expectSurvey(t, s, first+"-1 -1 -1 0", lost)
	delete(files, "sys/bus/pci/devices/0000:4e:00.0/config")
	delete(files, "proc/driver/nvidia/gpus/0000:4e:00.0/information")
	expectSurvey(t, s, first+"-1 -1 -1 0", lost)
}

func TestMIGInstances(t *testing.T) {
	files := tree{}
	files.addNVIDIA("0000:07:00.0", "GPU-a", 1)
	for path, minor := range map[string]int{"gi2": 156, "gi2/ci0": 157, "gi13": 255, "gi13/ci0": 256} {
		files["proc/driver/nvidia/capabilities/gpu1/mig/"+path+"/access"] =
			fmt.Sprintf("DeviceFileMinor: %d\nDeviceFileMode: 292\n", minor)
		files[fmt.Sprint("dev/nvidia-caps/nvidia-cap", minor)] = ""
	}
	const large = "/dev/nvidia-caps/nvidia-cap157[/dev/nvidia1 /dev/nvidia-caps/nvidia-cap156] "
	const small = "/dev/nvidia-caps/nvidia-cap256[/dev/nvidia1 /dev/nvidia-caps/nvidia-cap255] "
	expectSurvey(t, files.source().surveyor(nil),
		"nvidia_a100_mig MIG-GPU-a/2/0 "+large+"0 false -1 -1 -1 0", "nvidia_a100_mig MIG-GPU-a/13/0 "+small+"0 false -1 -1 -1 0")

	ids := func(gi string) string {
		return "<gpu_instance_id>" + gi + "</gpu_instance_id><compute_instance_id>0</compute_instance_id>"
	}
	instance := func(index, gi, mib string) string {
		return "<mig_device><index>" + index + "</index>" + ids(gi) +
			"<fb_memory_usage><total>" + mib + " MiB</total><used>6 MiB</used></fb_memory_usage></mig_device>"
	}
	files.setReport(reported("00000000:07:00.0", "GPU-a", "<mig_mode><current_mig>Enabled</current_mig></mig_mode><mig_devices>"+
		instance("0", "2", "20096")+instance("1", "13", "4864")+
		"</mig_devices><processes>"+process(ids("13"), "7", "C")+"</processes>"))
	files["nvidia-smi -L"] = "GPU 0: NVIDIA A100 (UUID: GPU-a)\n" +
		"  MIG 3g.20gb     Device  0: (UUID: MIG-x)\n  MIG 1g.5gb      Device  1: (UUID: MIG-y)\n"
	expectSurvey(t, files.source().surveyor(nil),
		"nvidia_a100_3g.20gb MIG-x "+large+"20096 false -1 -1 6 0", "nvidia_a100_1g.5gb MIG-y "+small+"4864 false -1 -1 6 1")
}

func TestWSL(t *testing.T) {
	files := tree{"dev/dxg": ""}
	files.setReport(reported("00000000:01:00.0", "GPU-a", ""))
	expectSurvey(t, files.source().surveyor(nil), "nvidia_a100 GPU-a [] 40960 false -1 -1 1024 0")
}

func TestAMDPartitionsAndProcessors(t *testing.T) {
	files := tree{kfdFolder + "/proc/7/vram_10": "4096\n", kfdFolder + "/proc/8/vram_10": "0\n"}
	for n, properties := range []string{"90402\nunique_id 255", "90402\nunique_id 255", "100306\nunique_id 0"} {
		folder := fmt.Sprintf("%s/topology/nodes/%d/", kfdFolder, n)
		files[folder+"properties"] = fmt.Sprintf("simd_count 4\ndrm_render_minor %d\ngfx_target_version %s\n", 128+n, properties)
		files[folder+"mem_banks/0/properties"] = "heap_type 1\nsize_in_bytes 25769803776\n"
		files[folder+"gpu_id"], files[fmt.Sprint("dev/dri/renderD", 128+n)] = fmt.Sprint(10+n), ""
	}
	const pci = "sys/class/drm/renderD128/device/"
	files[pci+"gpu_busy_percent"], files[pci+"mem_info_vram_used"] = "40\n", "2097152\n"
	files[pci+"hwmon/hwmon3/power1_average"], files[pci+"ras/umc_err_count"] = "310000000\n", "ue: 0\nce: 3\n"
	files[pci+"drm/card1/dev"], files["dev/dri/card1"] = "226:1\n", ""
	expectSurvey(t, files.source().surveyor(nil),
		"gfx942  /dev/dri/renderD128[/dev/dri/card1] 24576 false 0.4 310 2 1",
		"gfx942  /dev/dri/renderD129[] 24576 false -1 -1 -1 0",
		"gfx1036  /dev/dri/renderD130[] 24576 true -1 -1 -1 0")
}
