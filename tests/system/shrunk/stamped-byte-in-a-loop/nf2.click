out0 :: Null -> IPGWOptions(203.0.113.1) -> DecIPTTL -> Unstrip(14) -> ToDevice(d0);
out1 :: Null -> Unstrip(14) -> ToDevice(d1);
FromDevice(d0) -> Strip(14) -> MarkIPHeader ->  in0 :: GetIPAddress(16);
FromDevice(d1) -> Strip(14) -> MarkIPHeader ->  in1 :: GetIPAddress(16);
in0 -> Classifier(9/06 22/07d0, -) => out0, out1;
in1 -> out0;
