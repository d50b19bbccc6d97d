package hardware

import (
	"testing"
)

func FuzzNVIDIASMI(f *testing.F) {
	const ids = "<gpu_instance_id>2</gpu_instance_id><compute_instance_id>0</compute_instance_id>"
	seed := tree{}
	seed.setReport(reported("00000000:07:00.0", "GPU-a", "<utilization><gpu_util>50 %</gpu_util></utilization>"+
		"<mig_devices><mig_device><index>0</index>"+ids+"</mig_device></mig_devices>"+
		"<processes>"+process(ids, "7", "C")+"</processes>"))
	f.Add(seed["nvidia-smi -q -x"], "GPU 0: NVIDIA A100 (UUID: GPU-a)\n  MIG 3g.20gb Device 0: (UUID: MIG-x)\n", true)
	f.Add("Unable to determine the device handle for GPU1: 0000:07:00.0: Unknown Error", "", false)
	f.Fuzz(func(t *testing.T, report, list string, divided bool) {
		files := tree{"nvidia-smi -q -x": report, "nvidia-smi -L": list}
		if files.addNVIDIA("0000:07:00.0", "GPU-a", 1); divided {
			for _, path := range []string{"gi2", "gi2/ci0"} {
				files["proc/driver/nvidia/capabilities/gpu1/mig/"+path+"/access"] = "DeviceFileMinor: 1\n"
			}
			files["dev/nvidia-caps/nvidia-cap1"] = ""
		}
		for _, c := range files.source().surveyor(nil).Survey().Cards {
			if c.Load < Unknown || c.Load > 1 || c.Watts < Unknown || c.UsedMemory < Unknown || c.Device.MemoryMib < 0 {
				t.Errorf("got %+v", c)
			}
		}
	})
}
