"""`type: emr`: Amazon EMR on EC2, with a new cluster for each run or an existing one."""
