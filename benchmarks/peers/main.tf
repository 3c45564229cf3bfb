terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

provider "aws" {
  region                      = "us-east-1"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
}

resource "aws_key_pair" "cluster" {
  count      = 10
  key_name   = "c${count.index}"
  public_key = file("key.pub")
}

resource "aws_security_group" "cluster" {
  count = 10
  name  = "c${count.index}"
  ingress {
    from_port   = 22
    to_port     = 22
    protocol    = "tcp"
    cidr_blocks = ["0.0.0.0/0"]
  }
}

resource "aws_instance" "node" {
  count                  = 100
  ami                    = "ami-12c6146b"
  instance_type          = "t3.micro"
  key_name               = aws_key_pair.cluster[floor(count.index / 10)].key_name
  vpc_security_group_ids = [aws_security_group.cluster[floor(count.index / 10)].id]
  tags                   = { cluster = "c${floor(count.index / 10)}" }
}
