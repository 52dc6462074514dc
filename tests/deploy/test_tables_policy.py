"""The policy for Glue and for outputs."""

import json
import re

import boto3
from botocore.client import BaseClient

from offkilter import files
from offkilter.config import load_pipeline
from offkilter.outputs import check_output, write_outputs
from offkilter.series.withdraw import withdraw_days
from offkilter.sources.connector import connector_of
from tests.pipelines import write_pipeline
from tests.rehearsal.iam import ACCOUNT, TEMPLATE, Stack, allows
from tests.shop import day

POLICY = TEMPLATE.with_name("iam-policy-tables.json").read_text()


def test_the_template_holds_that_policy():
    unfilled = {name: f"${{{name}}}" for name in re.findall(r"\$\{(.+?)\}", POLICY)}
    assert Stack("", SourceBucket="b", **unfilled).properties("TablesPolicy")["PolicyDocument"] == json.loads(POLICY)


def test_it_allows_each_call_to_glue_and_no_other(shop, aws, tmp_path, monkeypatch):

    glue, calls, send = boto3.client("glue"), [], BaseClient._make_api_call
    glue.create_database(DatabaseInput={"Name": "lake"})
    stored = {"Location": f"{aws}/t", "Columns": [], "SerdeInfo": {"SerializationLibrary": "ParquetHiveSerDe"}}
    table = {"Name": "t", "StorageDescriptor": stored, "PartitionKeys": [{"Name": "p"}]}
    glue.create_table(DatabaseName="lake", TableInput=table)
    glue.create_partition(
        DatabaseName="lake", TableName="t", PartitionInput={"Values": ["1"], "StorageDescriptor": stored}
    )
    files.write(f"{aws}/t/0", b"PAR1")

    def record(client, action, given):
        if client.meta.service_model.service_name == "glue":
            calls.append((action, given.get("DatabaseName") or given.get("DatabaseInput", given)["Name"]))
        return send(client, action, given)

    monkeypatch.setattr(BaseClient, "_make_api_call", record)
    source = {"path": None, "table": "lake.t", "connection": "aws_default"}
    connector_of(load_pipeline(write_pipeline(tmp_path, source))).list_files()
    for folder in ("bi/first", "bi/moved"):
        shop.configure(
            outputs={"path": f"{aws}/{folder}", "connection": "aws_default", "schema": "bi", "tables": "history"}
        )
        check_output(shop.pipeline, shop.pipeline.outputs[0])
        write_outputs(shop.pipeline)
        withdraw_days(shop.store, [day(-5)])

    bucket = aws.removeprefix("s3://")
    stack = Stack(
        "", SourceBucket="b", SourceDatabase="lake", OutputDatabase="bi", OutputBucket=bucket, OutputPrefix="bi/"
    )
    statements, arn = stack.statements("TablesPolicy"), f"arn:aws:glue:us-east-1:{ACCOUNT}:"
    for action, name in calls:
        assert all(
            allows(statements, f"glue:{action}", arn + each)
            for each in ("catalog", f"database/{name}", f"table/{name}/t")
        )
    granted = {action for each in statements for action in each["Action"] if action.startswith("glue:")}
    assert granted == {f"glue:{action}" for action, _ in calls}
    assert not allows(statements, "glue:UpdateTable", f"{arn}table/lake/t")
    assert [allows(statements, "s3:PutObject", f"arn:aws:s3:::{bucket}/{key}") for key in ("bi/a", "t/0")] == [
        True,
        False,
    ]
