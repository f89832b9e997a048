"""The methods of convolution, among which `nove.cpu.conv` chooses."""
