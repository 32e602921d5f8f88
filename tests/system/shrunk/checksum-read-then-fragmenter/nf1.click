out0 :: Null -> Unstrip(14) -> ToDevice(d0);
out1 :: Null -> IPFragmenter(100) -> Unstrip(14) -> ToDevice(d1);
out2 :: Null -> Unstrip(14) -> ToDevice(d2);
FromDevice(d0) -> Strip(14) -> MarkIPHeader ->  in0 :: GetIPAddress(16);
FromDevice(d1) -> Strip(14) -> MarkIPHeader ->  in1 :: GetIPAddress(16);
FromDevice(d2) -> Strip(14) -> MarkIPHeader ->  in2 :: GetIPAddress(16);
in0 -> out0;
in1 -> IPFilter(1  dst port != 4999, 0 ip[10]  1) => out0, out1, out2;
in2 -> out0;
