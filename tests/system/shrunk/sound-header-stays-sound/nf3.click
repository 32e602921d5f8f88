out0 :: Null -> Unstrip(14) -> ToDevice(d0);
out1 :: Null -> Unstrip(14) -> ToDevice(d1);
out2 :: Null -> Unstrip(14) -> ToDevice(d2);
FromDevice(d0) -> Strip(14) -> MarkIPHeader -> CheckIPHeader(BADSRC 10.1.0.1) -> in0 :: GetIPAddress(16);
FromDevice(d1) -> Strip(14) -> MarkIPHeader -> in1 :: GetIPAddress(16);
FromDevice(d2) -> Strip(14) -> MarkIPHeader ->  in2 :: GetIPAddress(16);
in0 -> out1;
in1 -> out0;
in2 -> out0;
