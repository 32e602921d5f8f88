require(library zone.click);

zone :: Zone(1);
